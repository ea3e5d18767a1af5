// Image packs Berth's programs into a multi-architecture OCI image, with no container engine and no
// base image. It is a module of its own, which keeps its dependencies out of Berth's.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	out := flag.String("out", "image", "folder that receives the OCI layout")
	push := flag.String("push", "", "REGISTRY/REPOSITORY:TAG to push to, with the credentials of docker login")
	flag.Parse()
	if err := run(*out, *push, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(out, push string, programs []string) error {
	var tag name.Tag
	if push != "" {
		var err error
		// Strict, or a name without a registry would go to Docker Hub.
		if tag, err = name.NewTag(push, name.StrictValidation); err != nil {
			return fmt.Errorf("cannot push to %q: give REGISTRY/REPOSITORY:TAG: %w", push, err)
		}
	}
	index, err := indexOf(programs)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	folder, err := layout.Write(out, empty.Index)
	if err != nil {
		return err
	}
	if err := folder.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})); err != nil {
		return err
	}
	fmt.Printf("Wrote the OCI layout %s (%s)\n", out, digest)
	if push == "" {
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push to %s: %w: check that the repository exists and that you are logged in", tag, err)
	}
	fmt.Printf("Pushed %s@%s\n", tag, digest)
	return nil
}

func indexOf(programs []string) (v1.ImageIndex, error) {
	if len(programs) == 0 {
		return nil, errors.New("name at least one program built for Linux")
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	var seen []string
	for _, program := range programs {
		platform, image, err := imageOf(program)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", program, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
		seen = append(seen, platform.String())
	}
	fmt.Println("Packed", strings.Join(seen, " and "))
	return index, nil
}
