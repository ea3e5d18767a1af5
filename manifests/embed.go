// Package manifests embeds the kustomize tree, so that the sandbox runs from any folder.
package manifests

import "embed"

// FS holds the base and every overlay.
//
//go:embed */*
var FS embed.FS
