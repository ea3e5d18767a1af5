package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// operating is the group of the commands that a person runs against a cluster.
const operating = "operating"

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Give pods their branch ENIs and Windows IPs before they land on a node",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.AddGroup(&cobra.Group{ID: operating, Title: "Commands for a cluster:"})
	root.AddCommand(
		newStatus(),
		newExplain(),
		newAudit(),
		newDoctor(),
		newUninstall(),
		newServe(),
		newVersion(),
	)
	return root
}

// asPlugin returns the arguments, and follows kubectl's conventions where the program has one of their names.
func asPlugin(root *cobra.Command, argv []string) []string {
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl-berth":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"}
	case "kubectl_complete-berth":
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}
