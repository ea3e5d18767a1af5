package sandbox

import (
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"berth.dev/berth/manifests"
	"berth.dev/berth/tests/controlplane"
)

func TestManifestsApplyInOneGoAndAgain(t *testing.T) {
	t.Parallel()
	cp, err := controlplane.Start(t.Context(), controlplane.Options{APIOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cp.Stop() })
	kubectl := func(args ...string) string {
		t.Helper()
		out, err := cp.Kubectl(t.Context(), append(args, "--warnings-as-errors")...)
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(string(out))
	}

	kubectl("apply", "-k", "../../manifests/default")
	kubectl("-n", "berth-system", "patch", "configmap", "berth", "-p", `{"data":{"cooldown":"90s"}}`)
	kubectl("apply", "-k", "../../manifests/default")
	overlays, err := fs.Glob(manifests.FS, "*/kustomization.yaml")
	if err != nil || len(overlays) == 0 {
		t.Fatalf("overlays = %v, %v", overlays, err)
	}
	for _, overlay := range overlays {
		kubectl("kustomize", filepath.Join("../../manifests", path.Dir(overlay)))
	}
	kubectl("apply", "--server-side", "-k", "../../manifests/default")
	if got := kubectl("-n", "berth-system", "get", "configmap", "berth", "-o", "jsonpath={.data.cooldown}"); got != "90s" {
		t.Errorf("cooldown after applying again = %q, want 90s", got)
	}
}
