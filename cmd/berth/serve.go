package main

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"berth.dev/berth/cmd/berth/internal/server"
)

func newServe() *cobra.Command {
	var (
		kube      kubeconfig
		allocate  string
		verbosity int
		opts      = server.Defaults()
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the admission webhooks and the allocator",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Allocate = strings.FieldsFunc(allocate, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
			if cmd.Flags().Changed("sweep-interval") {
				opts.LongestSweepInterval = opts.SweepInterval
			}
			if err := opts.Validate(); err != nil {
				return err
			}
			config, err := kube.restConfig()
			if err != nil {
				return err
			}
			flushLogs := server.SetUpLogs(cmd.ErrOrStderr(), verbosity)
			defer flushLogs()
			return server.Run(cmd.Context(), config, opts)
		},
	}
	kube.addFlags(cmd)
	f := cmd.Flags()
	f.SortFlags = false
	// A plain string, so that an overlay's later --allocate replaces an earlier one.
	f.StringVar(&allocate, "allocate", strings.Join(opts.Allocate, ","), "kinds of address to allocate, separated by commas; an empty list means guard mode")
	f.StringVar(&opts.ClusterName, "cluster-name", "", "name that tags this cluster's ENIs; required except in guard mode")
	f.StringVar(&opts.VPCID, "vpc-id", "", "the cluster's VPC; if unset, found from the nodes")
	f.StringVar(&opts.Region, "aws-region", "", "the cluster's region; if unset, found from the nodes")
	f.StringVar(&opts.RoleARN, "role-arn", "", "IAM role to assume for EC2 calls")
	f.IntVar(&opts.Workers, "workers", opts.Workers, "number of workers for each kind of address")
	f.IntVar(&opts.EC2Share, "ec2-share", 0, "percentage of the account's EC2 request rate to use; 0 means 100 for trunk calls and 90 for other calls")
	f.DurationVar(&opts.SweepInterval, "sweep-interval", opts.SweepInterval, "time between comparisons of the ledger with EC2; if unset, it grows to 5m in a large cluster")
	f.StringVar(&opts.WebhookAddress, "webhook-address", opts.WebhookAddress, "address of the admission webhooks")
	f.StringVar(&opts.HealthAddress, "health-address", opts.HealthAddress, "address of /readyz and /healthz")
	f.StringVar(&opts.MetricsAddress, "metrics-address", opts.MetricsAddress, "address of metrics and introspection, or 0 for none; any address but loopback requires HTTPS and a bearer token")
	f.BoolVar(&opts.MetricsAuth, "metrics-auth", false, "require HTTPS and a bearer token for metrics on loopback too")
	f.BoolVar(&opts.Profiling, "profiling", false, "serve /debug/pprof/ on the metrics address, and the webhooks /do-nothing and /only-annotate as baselines for benchmarks")
	f.StringSliceVar(&opts.TLS.Hosts, "tls-host", nil, "additional DNS name or IP address for the serving certificate; may be repeated")
	f.StringVar(&opts.TLS.Dir, "tls-dir", "", "folder with a tls.crt and tls.key to serve, instead of a certificate from Berth's own CA")
	f.StringVar(&opts.ClientCAFile, "client-ca-file", "", "PEM file of CAs; the webhooks then answer only clients with a certificate from one of them. Do not use on EKS, whose API server sends no certificate")
	f.DurationVar(&opts.DrainDelay, "drain-delay", opts.DrainDelay, "time to keep serving at shutdown, after /readyz starts to fail")
	f.DurationVar(&opts.LeaseDuration, "lease-duration", opts.LeaseDuration, "time after which a leader that has not renewed its lease is replaced")
	f.IntVarP(&verbosity, "verbosity", "v", 0, fmt.Sprintf("detail of the log, from 0 to %d", server.MaxVerbosity))
	return cmd
}
