package bench

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api"
	"berth.dev/berth/api/sharedeni"
	"berth.dev/berth/api/v1alpha1"
	cninode "berth.dev/berth/api/vpcresources/v1alpha1"
	"berth.dev/berth/internal/lanes"
	"berth.dev/berth/tests/bench/internal/feed"
	"berth.dev/berth/tests/internal/e2e"
)

// A fed node has 30 pods and 10 Slots, of which 9 are held. A ReplicaSet has 15 pods, on as many nodes.
const fedPods, fedHeld, fedReplicas = 30, 9, 15

// world makes up a large cluster at rest.
type world struct {
	*e2e.Scene
	server   *feed.Server
	template *corev1.Pod
	nodes    []string
	shared   bool
}

func newWorld(s *e2e.Scene, server *feed.Server, nodes int, shared bool) *world {
	w := &world{Scene: s, server: server, template: defaulted(s), shared: shared}
	w.template.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{
		Name: "main", Ready: true, Image: w.template.Spec.Containers[0].Image, ImageID: rand.String(100), ContainerID: rand.String(77),
	}}}
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		w.template.Status.Conditions = append(w.template.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
	}
	for i := range s.Info.SecurityGroups {
		if policy := s.NewPolicy(fmt.Sprintf("selected-%d", i), s.Groups(i)); shared {
			s.Create(&v1alpha1.SharedENIPolicy{ObjectMeta: policy.ObjectMeta, Spec: policy.Spec})
		} else {
			s.Create(policy)
		}
	}
	for i := range nodes {
		if shared {
			w.addSharedNode(i)
		} else {
			w.addNode(i)
		}
	}
	return w
}

// groupOf is the number of the group that a node's selected pods have.
func (w *world) groupOf(node int) int { return node / fedReplicas % len(w.Info.SecurityGroups) }

func (w *world) addNode(number int) {
	n := seed(w.Scene, number, w.Groups(w.groupOf(number)), fedHeld+1)
	node := w.node(n, seededLabels, corev1.ResourceList{api.PodENI.Name(): *resource.NewQuantity(seededLimit, resource.DecimalSI)})
	cniNode := &cninode.CNINode{ObjectMeta: metav1.ObjectMeta{Name: n.name, UID: types.UID("cninode-" + n.instance.ID)}}
	// Berth writes these two once, when it sets a node up or first meets an older release's record.
	n.record.Annotations["berth.dev/cninode"] = fmt.Sprintf(`{"uid":%q,"spec":{}}`, cniNode.UID)
	w.Must(w.server.Put(node, cniNode))
	w.fill(number, n, fedPods, func(slot *v1alpha1.Slot, pod *corev1.Pod) {
		b := &slot.Status.Branch
		pod.Annotations[api.PodENI.Annotation()] = api.BranchENI{
			ID: slot.Status.Interface, MAC: b.MAC, IPv4: b.IPv4, VLAN: b.Association.VLAN, SubnetCIDR: b.SubnetCIDR, AssociationID: b.Association.ID,
		}.String()
	})
}

func (w *world) node(n seeded, labels map[string]string, offered corev1.ResourceList) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{
			corev1.LabelHostname: n.name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: seededType,
			corev1.LabelTopologyZone: n.instance.Zone, corev1.LabelTopologyRegion: w.EC2.Region(), "eks.amazonaws.com/nodegroup": "general",
		}},
		Spec:   corev1.NodeSpec{ProviderID: "aws:///" + n.instance.Zone + "/" + n.instance.ID},
		Status: corev1.NodeStatus{Capacity: offered, Allocatable: offered},
	}
	maps.Copy(node.Labels, labels)
	return node
}

// fill stores a node's ledger and pods. All its Slots but one are held.
func (w *world) fill(number int, n seeded, pods int, annotate func(*v1alpha1.Slot, *corev1.Pod)) {
	w.nodes = append(w.nodes, n.name)
	n.record.Annotations["berth.dev/connection-tracking"] = ec2.ConnectionTracking{}.String()
	w.Must(w.server.Put(n.record))
	for i := range pods {
		pod := w.pod(fmt.Sprintf("app-%d-%d", number/fedReplicas, i))
		pod.Spec.NodeName, pod.Status.PodIP = n.name, n.instance.IP.String()
		if i < len(n.slots)-1 {
			w.selectPod(pod, number)
			s := &n.slots[i].Status
			s.Phase, s.Holder = v1alpha1.Held, &v1alpha1.Holder{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Since: metav1.NowMicro()}
			annotate(n.slots[i], pod)
			pod.Status.PodIP = s.Address
		}
		w.Must(w.server.Put(pod))
	}
	for _, slot := range n.slots {
		slot.UID, slot.Generation = uuid.NewUUID(), 3
		slot.Status.WrittenUID, slot.Status.WrittenGeneration = slot.UID, slot.Generation
		w.Must(w.server.Put(slot))
	}
}

func (w *world) pod(replicaSet string) *corev1.Pod {
	pod := *w.template
	pod.Name, pod.UID = replicaSet+"-6d5f7c9b84-"+rand.String(8), uuid.NewUUID()
	pod.Labels, pod.Annotations = maps.Clone(pod.Labels), maps.Clone(pod.Annotations)
	pod.Labels["app.kubernetes.io/name"] = replicaSet
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "apps/v1", Kind: "ReplicaSet", Name: replicaSet, UID: types.UID(fmt.Sprintf("%036s", replicaSet)), Controller: new(true),
	}}
	return &pod
}

// selectPod does what admission does to a pod that a policy selects.
func (w *world) selectPod(pod *corev1.Pod, node int) {
	pod.Namespace, pod.Finalizers = w.Namespace, []string{api.PodFinalizer}
	pod.Labels["app"], pod.Labels[api.CheckedLabel] = fmt.Sprintf("selected-%d", w.groupOf(node)), "true"
	pod.Annotations[api.GroupsAnnotation] = w.Groups(w.groupOf(node)).String()
	if w.shared {
		pod.Annotations[api.NetworkAnnotation], pod.Annotations[api.NICAnnotation] = sharedeni.Network, api.MultiNIC
		place(pod, lanes.Place{Set: w.Groups(w.groupOf(node)).ID()})
		return
	}
	container := pod.Spec.Containers[0].DeepCopy()
	container.Resources.Limits = corev1.ResourceList{api.PodENI.Name(): resource.MustParse("1")}
	maps.Copy(container.Resources.Requests, container.Resources.Limits)
	pod.Spec.Containers = []corev1.Container{*container}
}

// selectedPod returns a new pod that the spare on a node can serve.
func (w *world) selectedPod(node int) *corev1.Pod {
	pod := w.pod("timed")
	w.selectPod(pod, node)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	return pod
}
