package main

import (
	"encoding/json"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

var repository = os.DirFS("../..")

func addKind(t *testing.T, kind api.Kind) {
	shipped := api.Kinds
	t.Cleanup(func() { api.Kinds = shipped })
	api.Kinds = append(slices.Clone(shipped), kind)
}

func TestANewRowReachesEveryFile(t *testing.T) {
	addKind(t, api.Kind{Name: "toy", Resource: "example.com/shared", Network: "shared", Policy: "ENIConfig", Groups: true})
	files, err := generate(repository)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path, text string
		count      int
	}{
		{"manifests/base/admission/mutating.yaml", "'example.com/shared'", 2},
		{"manifests/base/admission/validating.yaml", "'example.com/shared'", 4},
		{"manifests/base/admission/validating.yaml", "['shared-eni', 'shared'].all(knownNetwork", 1},
		{"manifests/base/admission/without-branch/kustomization.yaml", "'example.com/shared'", 2},
		{"manifests/base/admission/without-windows/kustomization.yaml", "'example.com/shared'", 1},
		{"internal/policies/zz_generated.rbac.go", "groups=crd.k8s.amazonaws.com,resources=eniconfigs,", 1},
		{"manifests/iam/toy.json", `"ec2:DeleteNetworkInterface"`, 1},
		{"manifests/iam/toy.json", `"ec2:AssignPrivateIpAddresses"`, 1},
		{"manifests/iam/toy.json", "Trunk", 0},
	} {
		if got := strings.Count(files[c.path], c.text); got != c.count {
			t.Errorf("%s has %s %d times, want %d", c.path, c.text, got, c.count)
		}
	}
	if text := files["manifests/iam/toy.json"]; !json.Valid([]byte(text)) {
		t.Errorf("the IAM policy is not JSON:\n%s", text)
	}
}

func TestAnUnregisteredPolicyKindIsAnError(t *testing.T) {
	addKind(t, api.Kind{Name: "shared", Policy: "Absent"})
	if _, err := generate(repository); err == nil || !strings.Contains(err.Error(), "internal/scheme") {
		t.Errorf("got %v, want an error that names internal/scheme", err)
	}
}

func TestCommittedFilesAreUpToDate(t *testing.T) {
	files, err := generate(repository)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if got, err := fs.ReadFile(repository, path); err != nil || string(got) != want {
			t.Errorf("%s is out of date (%v); run make generate", path, err)
		}
	}
}
