// Package audit compares what pods have with what policy says, and looks for ENIs that nothing uses.
// Berth need not be installed.
package audit

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/cmd/berth/internal/cli/term"
)

// recheckDelay is how long a finding about an address must last, because the cluster and EC2 cannot be read at the same instant.
const recheckDelay = 3 * time.Second

// Report is the result of berth audit.
type Report struct {
	Findings []Finding `json:"findings"`
	// Pods, Policies and ENIs count what was looked at.
	Pods     int         `json:"pods"`
	Policies int         `json:"policies"`
	ENIs     int         `json:"enis"`
	Notes    state.Notes `json:"notes,omitempty"`
}

// Finding is one thing that is not as it should be.
type Finding struct {
	// Kind is Pod, a kind of policy or ENI, or Slot for an IP.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	state.Problem
	// Want and Have are a pod's groups. None means its node's.
	Want api.GroupSet `json:"want,omitempty"`
	Have api.GroupSet `json:"have,omitempty"`
}

// facts are what audit has read. Without EC2, enis and primaries are empty.
type facts struct {
	state.Snapshot

	pods []*corev1.Pod
	enis []state.ENI
	// primaries has, by node name, each primary ENI whose secondary addresses Berth gives to pods.
	primaries map[string]state.ENI
}

// Run audits one namespace or, with "", the cluster.
func Run(ctx context.Context, c *state.Cluster, aws state.AWS, namespace string) (*Report, error) {
	r := &Report{Findings: []Finding{}}
	if err := state.CheckNamespace(ctx, c, namespace); err != nil {
		return nil, err
	}
	snapshot, err := state.ReadSnapshot(ctx, c, aws, namespace, &r.Notes)
	if err != nil {
		return nil, err
	}
	f := facts{Snapshot: *snapshot}
	if f.NoEC2 != nil {
		r.Notes.Add("Audit did not check the ENIs' real groups, that policies' groups exist, that running pods still have their addresses, "+
			"or for unused ENIs, because it has no access to EC2: %v.", f.NoEC2)
	}
	if err := f.readPodsAndENIs(ctx, c, aws, namespace); err != nil {
		return nil, err
	}

	drifted, unknown := f.drift()
	r.Findings = append(r.Findings, slices.Concat(drifted, f.policies())...)
	r.Pods, r.Policies, r.ENIs = len(f.pods), len(f.Policies()), len(f.enis)
	if unknown > 0 {
		r.Notes.Add("The groups of %s are unknown without EC2.", term.Count(unknown, "pod"))
	}
	if namespace != "" {
		r.Notes.Add("Leave out -n to look for leaks too, and for addresses shared with pods of other namespaces.")
	}
	addresses, err := f.confirmedAddresses(ctx, c, aws, namespace)
	r.Findings = append(r.Findings, addresses...)
	return r, err
}

// readPodsAndENIs must follow the read of the ledger, or a new pod's hold would seem to have no pod.
func (f *facts) readPodsAndENIs(ctx context.Context, c *state.Cluster, aws state.AWS, namespace string) (err error) {
	if f.pods, err = state.StrippedPods(ctx, c, nil, client.InNamespace(namespace)); err != nil || f.VPC == nil {
		return err
	}
	known := f.Ledger.ENIs()
	for _, pod := range f.pods {
		if address := state.AddressInUse(pod); address != nil && address.ENI != "" {
			known = append(known, address.ENI)
		}
	}
	if f.enis, err = aws.Inventory(ctx, known); err != nil {
		return err
	}
	// An ENI may have neither Berth's tags nor those of AWS's controller.
	listed := f.byID()
	untagged, err := aws.ENIs(ctx, slices.DeleteFunc(known, func(id string) bool { return listed[id] != nil })...)
	if err != nil {
		return err
	}
	f.enis = append(f.enis, untagged...)
	return f.readPrimaries(ctx, aws)
}

func (f *facts) readPrimaries(ctx context.Context, aws state.AWS) error {
	nodes := map[string]string{}
	for _, record := range f.Ledger.Records {
		if resource := record.Spec.Resource; state.OwnsPrimaryENI(resource) && f.Ledger.RecordOf(f.Nodes[record.Spec.Node], resource) == record {
			nodes[record.Spec.Primary.ID] = record.Spec.Node
		}
	}
	enis, err := aws.ENIs(ctx, slices.Collect(maps.Keys(nodes))...)
	f.primaries = map[string]state.ENI{}
	for _, eni := range enis {
		f.primaries[nodes[eni.ID]] = eni
	}
	return err
}

func (f *facts) byID() map[string]*state.ENI {
	enis := make(map[string]*state.ENI, len(f.enis))
	for i := range f.enis {
		enis[f.enis[i].ID] = &f.enis[i]
	}
	return enis
}

// confirmedAddresses returns the findings about addresses that are still there a moment later.
func (f *facts) confirmedAddresses(ctx context.Context, c *state.Cluster, aws state.AWS, namespace string) ([]Finding, error) {
	look := func() []Finding {
		if namespace != "" {
			return f.addresses()
		}
		return append(f.addresses(), f.leaks(time.Now())...)
	}
	suspects := look()
	if len(suspects) == 0 {
		return nil, nil
	}
	if err := state.Pause(ctx, recheckDelay); err != nil {
		return nil, err
	}
	var err error
	if f.Ledger, err = state.ReadLedger(ctx, c); err == nil || apierrors.IsForbidden(err) {
		err = f.readPodsAndENIs(ctx, c, aws, namespace)
	}
	key := func(f Finding) [3]string { return [3]string{f.Namespace, f.Name, string(f.Reason)} }
	still := map[[3]string]bool{}
	for _, finding := range look() {
		still[key(finding)] = true
	}
	return state.Filter(suspects, func(f Finding) bool { return still[key(f)] }), err
}

// Print writes each finding, and then a count.
func (r *Report) Print(p *term.Printer) {
	for _, finding := range r.Findings {
		p.Line(term.Bold.Of("%s %s", finding.Kind, path.Join(finding.Namespace, finding.Name)))
		p.Item(term.Red.Of("  Cause: "), string(finding.Reason)+": "+finding.Cause)
		p.Item(term.Green.Of("  Fix:   "), finding.Fix)
		p.Line()
	}
	verdict := term.Green.Of("No findings")
	if len(r.Findings) > 0 {
		verdict = term.Red.Of("%s", term.Count(len(r.Findings), "finding"))
	}
	looked := term.Count(r.Pods, "pod") + " and " + term.Count(r.Policies, "policy")
	if r.ENIs > 0 {
		looked = term.Count(r.ENIs, "ENI") + ", " + looked
	}
	p.Line(verdict, term.Plain.Of(" among %s.", looked))
	p.Notes(r.Notes)
}
