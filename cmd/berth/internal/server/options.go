package server

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"berth.dev/berth/api"
	"berth.dev/berth/certs"
)

// off is the address that turns a listener off.
const off = "0"

// Options are the flags of berth serve, and errors use the flags' names.
type Options struct {
	// Allocate names the providers to run. An empty list means guard mode.
	Allocate []string
	// ClusterName tags Berth's ENIs.
	ClusterName string
	// VPCID and Region are found from the nodes when empty.
	VPCID, Region string
	// RoleARN, if set, is assumed for EC2 calls.
	RoleARN string
	// Workers is the size of each provider's pool.
	Workers int
	// EC2Share is the percentage of the account's EC2 rate budget to use. Zero means the defaults.
	EC2Share      int
	SweepInterval time.Duration
	// LongestSweepInterval is how far the interval may grow in a large cluster.
	LongestSweepInterval time.Duration

	WebhookAddress, HealthAddress, MetricsAddress string
	// MetricsAuth requires HTTPS and a token on loopback too.
	MetricsAuth bool
	TLS         certs.Options
	// ClientCAFile, if set, makes the webhook port require a client certificate from one of its CAs.
	ClientCAFile string

	// Profiling adds /debug/pprof/ to the metrics server, and /do-nothing and /only-annotate to the webhooks.
	Profiling bool

	// DrainDelay is how long a replica keeps serving after it has turned unready.
	DrainDelay    time.Duration
	LeaseDuration time.Duration
}

// Defaults returns the options of a replica with no flags.
func Defaults() Options {
	return Options{
		Allocate:             slices.Sorted(maps.Keys(providersOf(func(kind api.Kind) bool { return kind.Default }))),
		Workers:              32,
		SweepInterval:        30 * time.Second,
		LongestSweepInterval: 5 * time.Minute,
		WebhookAddress:       ":9443",
		HealthAddress:        ":8081",
		MetricsAddress:       "127.0.0.1:8080",
		DrainDelay:           5 * time.Second,
		LeaseDuration:        15 * time.Second,
	}
}

// Validate reports every option that cannot work. It makes no connection.
func (o Options) Validate() error {
	errs := []error{o.TLS.Validate()}
	if _, err := providersOf(func(api.Kind) bool { return true }).Select(o.Allocate); err != nil {
		errs = append(errs, fmt.Errorf("--allocate: %w", err))
	}
	if o.ClientCAFile != "" {
		_, err := certs.LoadClientCA(o.ClientCAFile)
		errs = append(errs, err)
	}
	need := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	need(o.ClusterName != "" || o.guardMode(),
		"--cluster-name is required, to tag this cluster's ENIs: set it, or pass --allocate= for guard mode")
	need(fitsTag(o.ClusterName), "--cluster-name %q: use at most 256 characters, with no white space", o.ClusterName)
	need(o.VPCID == "" || strings.HasPrefix(o.VPCID, "vpc-"), "--vpc-id %q: give an ID that starts with vpc-, or leave it out", o.VPCID)
	need(o.RoleARN == "" || strings.HasPrefix(o.RoleARN, "arn:"), "--role-arn %q: give the whole ARN, arn:aws:iam::ACCOUNT:role/NAME", o.RoleARN)
	need(o.Workers >= 1 && o.Workers <= 1024, "--workers %d: give a number from 1 to 1024", o.Workers)
	need(o.EC2Share >= 0 && o.EC2Share <= 100, "--ec2-share %d: give a percentage from 1 to 100, or 0 for the defaults", o.EC2Share)
	need(o.SweepInterval > 0, "--sweep-interval %s: give a positive duration, such as 30s", o.SweepInterval)
	need(o.DrainDelay >= 0, "--drain-delay %s: give 0 or more", o.DrainDelay)
	need(o.LeaseDuration >= time.Second && o.LeaseDuration%time.Second == 0,
		"--lease-duration %s: give a whole number of seconds, at least 1s", o.LeaseDuration)
	need(isAddress(o.WebhookAddress), "--webhook-address %q: give HOST:PORT or :PORT", o.WebhookAddress)
	need(o.HealthAddress == off || isAddress(o.HealthAddress), "--health-address %q: give HOST:PORT, :PORT, or 0 for none", o.HealthAddress)
	need(o.MetricsAddress == off || isAddress(o.MetricsAddress), "--metrics-address %q: give HOST:PORT, :PORT, or 0 for none", o.MetricsAddress)
	return errors.Join(errs...)
}

func fitsTag(value string) bool {
	return utf8.ValidString(value) && utf8.RuneCountInString(value) <= 256 &&
		!strings.ContainsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

func isAddress(address string) bool {
	_, port := splitAddress(address)
	return port != 0
}

// splitAddress returns port 0 for a malformed address.
func splitAddress(address string) (host string, port int) {
	host, text, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0
	}
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return "", 0
	}
	return host, int(n)
}
