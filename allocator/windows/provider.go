// Package windows provides Windows pods' IPs: secondary addresses, or addresses
// out of /28 prefixes, on each node's primary ENI.
package windows

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"berth.dev/berth/allocator/internal/block"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// +kubebuilder:rbac:groups="",resources=nodes/status,verbs=patch,roleName=berth-windows

// Actions lists the EC2 calls that this provider makes.
func Actions() []ec2.Action {
	return []ec2.Action{
		ec2.AssignAddresses, ec2.DescribeGroups, ec2.DescribeInstances, ec2.DescribeInterfaces, ec2.DescribeSubnets,
		ec2.DescribeTypes, ec2.GetVPCGroups, ec2.UnassignAddresses,
	}
}

type provider struct {
	*allocator.Base
	histories block.Histories
	types     block.Types
}

// New is the provider's allocator.Factory.
func New(_ context.Context, _ manager.Manager, env allocator.Env) (allocator.Provider, error) {
	p := &provider{Base: allocator.NewBase(env, api.WindowsIP)}
	env.Directory.OnSubnets(p.queueOverShare)
	return allocator.Drive(env, p), nil
}

// queueOverShare has nodes give their free addresses back where spares have more than their share of the subnet.
func (p *provider) queueOverShare() {
	for _, record := range p.Records.Of(api.WindowsIP) {
		if p.SpareRoom(record.Status.Subnet) < 0 {
			p.QueueNode(record.Instance())
		}
	}
}

func (p *provider) Cooldown() time.Duration { return p.Settings.Get().IPCooldown }

func (p *provider) Health() error {
	if p.Settings.Get().Windows.AWSAllocates {
		return fmt.Errorf("no Windows IPs are allocated, because AWS's controller allocates them too. %s", twoAllocatorsFix)
	}
	return p.EC2.Health(Actions()...)
}

var twoAllocatorsFix = fmt.Sprintf(`Set enable-windows-ipam to "false" in ConfigMap %s, or take "windows" out of --allocate`, cluster.CNIConfigMap)

func (p *provider) Supports(node *corev1.Node) *v1alpha1.Fault {
	if !cluster.IsWindows(node) {
		return allocator.Faultf(api.NodeUnsupported, "node %s does not run Windows. Give the pod the node selector %s: windows", node.Name, corev1.LabelOSStable)
	}
	if p.Settings.Get().Windows.AWSAllocates {
		return allocator.Faultf(api.OtherAllocator, "AWS's controller allocates the IPs of node %s. %s", node.Name, twoAllocatorsFix)
	}
	return allocator.OnEC2(node)
}

func (*provider) Annotation(slot *v1alpha1.Slot) (string, bool) {
	if slot.Status.Interface == "" {
		return "", false
	}
	return fmt.Sprintf("%s/%d", slot.Status.Address, slot.Status.Windows.Bits), true
}

func (p *provider) Candidates(want allocator.Want) []*v1alpha1.Slot {
	return block.Candidates(p.SlotsOn(want.Node.Instance()), want, false)
}

// Compare checks the ledger against one paged listing of the nodes' primary ENIs.
func (p *provider) Compare(ctx context.Context, _ map[string]ec2.Instance) error {
	nodes := map[string]*allocator.Node{}
	for _, record := range p.Records.Of(api.WindowsIP) {
		if record.Status.Ready {
			nodes[record.Status.Interface] = &allocator.Node{Instance: record.Instance(), Record: record}
		}
	}
	enis, err := p.EC2.Interfaces(ctx, slices.Sorted(maps.Keys(nodes))...)
	if err != nil {
		return err
	}
	defer p.Findings.EndSweep()
	for _, eni := range enis {
		if n := nodes[eni.ID]; n != nil {
			err = errors.Join(err, p.poolOn(n).Compare(ctx, eni, &p.Findings))
		}
	}
	return err
}
