package cluster

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file finds pods by their addresses, and unpacks only the pods that it returns.

// ipGroup is an IP without its last digit. An index entry for each IP would take more memory than the pods.
func ipGroup(ip string) string { return ip[:max(len(ip)-1, 0)] }

func ipGroupOf(pod *PackedPod) string { return ipGroup(pod.address) }

func (v *View) podsWhere(index, value string, keep func(*PackedPod) bool) (pods []*corev1.Pod) {
	found, _ := v.pods.informer.GetIndexer().ByIndex(index, value) // Fails only for an unknown index.
	for _, obj := range found {
		if pod, ok := obj.(*PackedPod); ok && keep(pod) {
			pods = append(pods, pod.Pod())
		}
	}
	return pods
}

// PodsWithIP returns the bound pods whose annotation names an IP, finished ones too, in no order.
func (v *View) PodsWithIP(ip string) []*corev1.Pod {
	return v.podsWhere(byIP, ipGroup(ip), func(pod *PackedPod) bool { return pod.address == ip })
}

// PodsOnVLAN returns a node's pods whose annotation names a VLAN, finished ones too, in no order.
func (v *View) PodsOnVLAN(node string, vlan int32) []*corev1.Pod {
	return v.podsWhere(byNode, node, func(pod *PackedPod) bool { return pod.vlan == vlan })
}

// PodsWithoutAddressOn returns those of PodsOn whose annotations name no IP.
func (v *View) PodsWithoutAddressOn(node string) []*corev1.Pod {
	return v.podsWhere(byNode, node, func(pod *PackedPod) bool { return pod.address == "" })
}

// EachPodENI yields the unfinished pods whose address is on a branch or shared ENI, each with that ENI, in no order.
func (v *View) EachPodENI() iter.Seq2[types.NamespacedName, string] {
	return func(yield func(types.NamespacedName, string) bool) {
		for _, obj := range v.pods.informer.GetStore().List() {
			pod, ok := obj.(*PackedPod)
			if !ok || pod.eni == "" || Finished(pod.rest) {
				continue
			}
			if !yield(types.NamespacedName{Namespace: pod.rest.Namespace, Name: pod.name}, pod.eni) {
				return
			}
		}
	}
}

// Finished reports whether a pod has reached its last phase.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
