// Package demo tells Berth's story in a sandbox. It prints only what it observes, and fails if a
// scene does not play out.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"berth.dev/berth/tests/sandbox"
)

const (
	namespace  = "shop"
	webPods    = 6
	cooldown   = 3 * time.Second
	sceneLimit = 2 * time.Minute
)

type scene struct {
	title string
	play  func(*stage, context.Context) error
}

var scenes = []scene{
	{"Nodes advertise what they can carry", (*stage).showNodes},
	{"A policy and a Deployment: each pod is bound with its ENI", (*stage).firstWave},
	{"The pods end, and their ENIs are released", (*stage).release},
	{"A second wave finds those ENIs warm", (*stage).secondWave},
	{"A Windows pod takes an IP from its node's warm pool", (*stage).windowsPod},
	{"A forged annotation is refused", (*stage).forgery},
	{"With Berth down, only namespaces that have a policy are closed", (*stage).outage},
	{"The policy goes, and so do its ENIs", (*stage).retire},
	{"The sandbox checks the whole run against EC2", (*stage).verdict},
}

// Run starts a sandbox with the given berth program, plays every scene and stops the sandbox.
// After a failure the logs are kept.
func Run(ctx context.Context, berth string, out io.Writer) error {
	opts := sandbox.Defaults()
	dir, err := os.MkdirTemp("", "berth-demo-")
	if err != nil {
		return err
	}
	opts.Dir, opts.Berth, opts.Progress = dir, berth, out
	opts.Settings = map[string]string{"cooldown": cooldown.String(), "warm-per-node": "0", "warm-per-subnet": "0"}
	opts.ServeFlags = []string{"--drain-delay=1s"}

	err = perform(ctx, opts, newNarrator(out))
	switch {
	case ctx.Err() != nil:
		return errors.Join(errors.New("interrupted"), os.RemoveAll(dir))
	case err != nil:
		return fmt.Errorf("%w\nThe logs are in %s/logs", err, dir)
	}
	return os.RemoveAll(dir)
}

func perform(ctx context.Context, opts sandbox.Options, n narrator) (err error) {
	n.heading("Berth, on a real Kubernetes control plane")
	n.say("EC2 is simulated, at %s a write, and so is the kubelet. Nothing here reaches AWS.", opts.EC2Latency)
	n.say("The cooldown is cut to %s, and ENI refills are off so that each call is a pod's own.\n", cooldown)
	sb, err := sandbox.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Stop()) }()

	s := &stage{Sandbox: sb, narrator: n}
	for i, scene := range scenes {
		n.heading(fmt.Sprintf("%d. %s", i+1, scene.title))
		ctx, cancel := context.WithTimeout(ctx, sceneLimit)
		err := scene.play(s, ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("scene %d: %w", i+1, err)
		}
	}
	n.heading("Done. Run \"make sandbox\" for a cluster like this that stays up.")
	return nil
}
