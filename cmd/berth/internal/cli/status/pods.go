package status

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/cmd/berth/internal/cli/term"
)

// Inventory is the result of berth status --pods.
type Inventory struct {
	Pods  []state.Holder `json:"pods"`
	Notes state.Notes    `json:"notes,omitempty"`
}

// Pods lists the pods that request an address, have groups, or should have. With no namespace, it looks in all.
func Pods(ctx context.Context, c *state.Cluster, aws state.AWS, namespace string) (*Inventory, error) {
	r := &Inventory{Pods: []state.Holder{}}
	if err := state.CheckNamespace(ctx, c, namespace); err != nil {
		return nil, err
	}
	s, err := state.ReadSnapshot(ctx, c, aws, namespace, &r.Notes)
	if err != nil {
		return nil, err
	}
	pods, err := state.StrippedPods(ctx, c, func(pod *corev1.Pod) bool {
		return !state.Ended(pod) && (state.ENIOf(pod) != "" || rowOf(s, pod, nil) != nil)
	}, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	var enis map[string]*state.ENI
	if err = s.NoEC2; err == nil {
		enis, err = state.PodENIs(ctx, aws, pods)
	}
	if err != nil {
		r.Notes.Add("The groups are those that Berth recorded. Status did not read them from the ENIs, because it has no access to EC2: %v.", err)
	}
	for _, pod := range pods {
		if row := rowOf(s, pod, enis[state.ENIOf(pod)]); row != nil {
			r.Pods = append(r.Pods, *row)
		}
	}
	return r, nil
}

// rowOf returns nil for a pod that is not listed. eni may be nil.
func rowOf(s *state.Snapshot, pod *corev1.Pod, eni *state.ENI) *state.Holder {
	decision := s.Decide(pod)
	if h := s.HolderOf(pod, decision, eni); h.Resource != "" || len(h.Groups)+len(decision.Groups) > 0 || h.Drift != "" {
		return &h
	}
	return nil
}

// Print writes a table.
func (r *Inventory) Print(p *term.Printer) {
	if len(r.Pods) == 0 {
		p.Line(term.Plain.Of("No pod requests an address or is selected by a policy."))
	} else {
		state.PrintHolders(p, r.Pods)
	}
	p.Notes(r.Notes)
}

// Records has the JSON's fields as columns. Lists are separated by spaces.
func (r *Inventory) Records() [][]string {
	records := [][]string{{"namespace", "pod", "phase", "owner", "serviceAccount", "node", "resource", "ip", "eniId", "groups", "policies", "drift"}}
	for _, h := range r.Pods {
		records = append(records, []string{
			h.Namespace, h.Pod, h.Phase, h.Owner, h.ServiceAccount, h.Node, string(h.Resource), h.IP, h.ENI,
			strings.Join(h.Groups, " "), strings.Join(h.Policies, " "), string(h.Drift),
		})
	}
	return records
}
