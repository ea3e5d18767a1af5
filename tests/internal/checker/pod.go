package checker

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const (
	podENI         = "vpc.amazonaws.com/pod-eni"
	stamp          = "berth.dev/groups"
	sharedAddress  = "berth.dev/address"
	windowsAddress = "vpc.amazonaws.com/PrivateIPv4Address"
)

// pod is the history of one pod UID. A zero time means that the thing has not happened.
type pod struct {
	namespace, name string
	account         types.NamespacedName
	labels          timeline[labels.Set]
	// wantsENI is what the CNI goes by. Policy does not apply to an exempt pod.
	wantsENI, exempt bool
	// stamped is true if, when the pod started, it had Berth's word that a policy selects it.
	stamped bool
	// groups is that word.
	groups string
	// topology holds the labels that the API server took from its node, by way of the Binding.
	topology   labels.Set
	address    address
	instanceID string

	// These come from the API server, rounded down to the second: never later than the truth.
	created, deleted time.Time
	// These are when the checker learnt of something: never earlier than the truth.
	addressSeen, finishSeen, goneSeen time.Time
	// These come from the kubelet, and are exact.
	started, stopped time.Time

	// declaredOver is the earliest time at which a terminal phase can have been set while it ran.
	declaredOver time.Time
	// forced pods were given up by the API server before they stopped.
	forced, seenToStop bool
	// forceSent means that the test asked to force-delete it before it stopped.
	forceSent bool
	// lostFinalizer means that it could go before Berth had released it.
	// stripped means that the test took the finalizer off.
	lostFinalizer, stripped bool
}

// address is what a pod's annotation names. A Windows address has no ENI or VLAN.
type address struct {
	eni string
	// shared is the ENI of an address that is not the ENI's only one.
	shared string
	vlan   int
	ips    []netip.Addr
}

// iface returns the branch or shared ENI.
func (a address) iface() string { return cmp.Or(a.eni, a.shared) }

func (p *pod) String() string { return p.namespace + "/" + p.name }

func (r *record) aroundCreation(p *pod) window {
	return r.around(p.created, p.created.Add(time.Second))
}

func newPod(obj *corev1.Pod) *pod {
	_, wantsENI := obj.Spec.Containers[0].Resources.Limits[podENI]
	_, mirror := obj.Annotations[corev1.MirrorPodAnnotationKey]
	return &pod{
		namespace: obj.Namespace, name: obj.Name, created: obj.CreationTimestamp.Time,
		account:  types.NamespacedName{Namespace: obj.Namespace, Name: obj.Spec.ServiceAccountName},
		wantsENI: wantsENI, exempt: obj.Spec.HostNetwork || mirror,
	}
}

// notePod takes versions from the informer and from the kubelet, so in any order.
func (r *record) notePod(at time.Time, obj *corev1.Pod, gone bool) {
	p := r.pods[obj.UID]
	if p == nil {
		p = newPod(obj)
		r.pods[obj.UID] = p
	}
	if len(p.labels) == 0 || !maps.Equal(p.labels.last(), obj.Labels) {
		p.labels = p.labels.with(at, obj.Labels, false)
	}
	if p.topology == nil && obj.Spec.NodeName != "" {
		p.topology = labels.Set{}
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
			if value, ok := obj.Labels[key]; ok {
				p.topology[key] = value
			}
		}
	}
	if gone {
		p.goneSeen = at
	}
	if p.addressSeen.IsZero() && obj.Spec.NodeName != "" && !obj.Spec.HostNetwork {
		if p.address = parseAddress(obj, p.wantsENI); len(p.address.ips) > 0 {
			p.addressSeen = at
		}
	}
	r.noteEnding(at, p, obj, gone)
}

func (r *record) noteEnding(at time.Time, p *pod, obj *corev1.Pod, gone bool) {
	grace := valueOr(obj.DeletionGracePeriodSeconds, 0)
	if obj.DeletionTimestamp != nil {
		p.deleted = earliest(p.deleted, obj.DeletionTimestamp.Add(-time.Duration(grace)*time.Second))
	} else if gone {
		p.deleted = p.created // the watch missed the deletion
	}
	terminal := obj.Status.Phase == corev1.PodSucceeded || obj.Status.Phase == corev1.PodFailed
	collected := slices.ContainsFunc(obj.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "DeletionByPodGC" })
	givenUp := gone || collected || (obj.DeletionTimestamp != nil && grace == 0)
	if terminal || givenUp {
		p.finishSeen = earliest(p.finishSeen, at)
	}
	p.lostFinalizer = p.lostFinalizer || !terminal && !givenUp && !slices.Contains(obj.Finalizers, "berth.dev/release")
	p.seenToStop = p.seenToStop || (terminal && !collected)
	if p.stopped.IsZero() || p.forceSent {
		p.forced = p.forced || givenUp
	}
	if p.stopped.IsZero() && terminal {
		p.declaredOver = earliest(p.declaredOver, at.Add(-r.lag(at)))
	}
}

func (r *record) forceDeleting(uid types.UID) {
	if p := r.pods[uid]; p != nil && p.stopped.IsZero() {
		p.forceSent = true
	}
}

func (r *record) podStarted(at time.Time, obj *corev1.Pod, instanceID string) {
	r.notePod(at, obj, false)
	p := r.pods[obj.UID]
	p.started, p.instanceID, p.address = at, instanceID, parseAddress(obj, p.wantsENI)
	p.stamped, p.groups = obj.Annotations[stamp] != "", obj.Annotations[stamp]
}

func (r *record) podStopped(at time.Time, obj *corev1.Pod) {
	r.notePod(at, obj, false)
	r.pods[obj.UID].stopped = at
}

func parseAddress(obj *corev1.Pod, wantsENI bool) address {
	if prefix, err := netip.ParsePrefix(obj.Annotations[windowsAddress]); err == nil {
		return address{ips: []netip.Addr{prefix.Addr()}}
	}
	var shared struct {
		ID string     `json:"eniId"`
		IP netip.Addr `json:"ip"`
	}
	if json.Unmarshal([]byte(obj.Annotations[sharedAddress]), &shared) == nil && shared.IP.IsValid() {
		return address{shared: shared.ID, ips: []netip.Addr{shared.IP}}
	}
	var list []struct {
		ID   string     `json:"eniId"`
		VLAN int        `json:"vlanId"`
		IPv4 netip.Addr `json:"privateIp"`
		IPv6 netip.Addr `json:"ipv6Addr"`
	}
	if !wantsENI || json.Unmarshal([]byte(obj.Annotations[podENI]), &list) != nil || len(list) != 1 {
		return address{}
	}
	ips := slices.DeleteFunc([]netip.Addr{list[0].IPv4, list[0].IPv6}, func(ip netip.Addr) bool { return !ip.IsValid() })
	return address{eni: list[0].ID, vlan: list[0].VLAN, ips: ips}
}
