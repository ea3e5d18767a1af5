// Berth gives Kubernetes pods their AWS network addresses during admission.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	root := newRoot()
	root.SetArgs(asPlugin(root, os.Args))
	cmd, err := root.ExecuteContextC(ctx)
	os.Exit(exitCode(cmd, err))
}
