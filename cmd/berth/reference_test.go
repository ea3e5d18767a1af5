package main

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"berth.dev/berth/internal/metrics"
	"berth.dev/berth/internal/settings"
)

var updateReference = flag.Bool("update-reference", false, "rewrite docs/reference.md")

// The generator is a test because only this package can see the commands, and berth need not carry it.
func TestReference(t *testing.T) {
	const path = "../../docs/reference.md"
	want := reference()
	if *updateReference {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(got), want); diff != "" {
		t.Errorf("docs/reference.md is out of date: run make generate\n%s", diff)
	}
}

func reference() string {
	var p referencePage
	p.WriteString("# Reference\n\n`make generate` writes this page from the code.\n")

	p.WriteString("\n## Settings\n\nKeys of ConfigMap `berth` in `berth-system`, read live. A bad value gets an event, and the last good one stays.\n")
	p.keys(settings.Keys())
	p.WriteString("\nBerth also reads these keys of ConfigMap `amazon-vpc-cni` in `kube-system`. A bad value there means the default.\n")
	p.keys(settings.CNIKeys())

	p.WriteString("\n## Metrics\n\n[Observability](observability.md) explains the labels.\n")
	p.header("Metric", "Type", "Labels", "Meaning")
	for _, m := range metrics.Catalog() {
		p.row(codeSpans(m.Name), m.Type, codeSpans(m.Labels...), m.Help)
	}

	p.WriteString("\n## Commands\n")
	p.command(newRoot())
	return p.String()
}

type referencePage struct{ strings.Builder }

func (p *referencePage) keys(keys []settings.Key) {
	p.header("Key", "Default", "Meaning")
	for _, key := range keys {
		p.row(codeSpans(key.Name), codeSpans(key.Default), key.Meaning)
	}
}

func (p *referencePage) command(cmd *cobra.Command) {
	if cmd.Hidden {
		return
	}
	flags := cmd.LocalFlags()
	if cmd.HasParent() || flags.HasAvailableFlags() {
		p.WriteString("\n### " + cmd.CommandPath() + "\n\n" + cmd.Short + ".\n")
	}
	if flags.HasAvailableFlags() {
		p.header("Flag", "Default", "Meaning")
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		name, preset := codeSpans("--"+f.Name), f.DefValue
		if f.Shorthand != "" {
			name = codeSpans("-"+f.Shorthand, "--"+f.Name)
		}
		if preset == "false" || preset == "[]" {
			preset = ""
		}
		_, usage := pflag.UnquoteUsage(f)
		p.row(name, codeSpans(preset), usage)
	})
	for _, child := range cmd.Commands() {
		p.command(child)
	}
}

func (p *referencePage) header(titles ...string) {
	p.WriteString("\n")
	p.row(titles...)
	p.WriteString(strings.Repeat("|---", len(titles)) + "|\n")
}

func (p *referencePage) row(cells ...string) {
	escape := strings.NewReplacer("|", `\|`, "<", "&lt;", "~", `\~`, "$", `\$`, "\n", " ")
	for _, cell := range cells {
		p.WriteString("| " + escape.Replace(cell) + " ")
	}
	p.WriteString("|\n")
}

func codeSpans(words ...string) string {
	if strings.Join(words, "") == "" {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}
