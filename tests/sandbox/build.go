package sandbox

import (
	"context"
	"path/filepath"
	"runtime/debug"
	"slices"

	"berth.dev/berth/tests/internal/process"
)

// Build compiles berth into dir and returns its path. It must run inside the module. The program
// has the race detector if the caller does, so both draw on the same compiled packages.
func Build(ctx context.Context, dir string) (string, error) {
	path := filepath.Join(dir, "berth")
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	_, err := process.Output(ctx, "go", append(args, "berth.dev/berth/cmd/berth")...)
	return path, err
}
