package drift

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/api"
)

// maxLag is how long a listing may lag behind Berth's own write. After that, the listing is believed.
const maxLag = time.Minute

// ec2Groups are the groups that EC2 showed on each ENI. The zero value is ready to use.
type ec2Groups struct {
	mu     sync.Mutex
	listed map[string]api.GroupSet
	// written has Berth's own changes until a listing shows them.
	written map[string]write
}

type write struct {
	groups api.GroupSet
	at     time.Time
}

func (o *ec2Groups) of(eni string) api.GroupSet {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w, found := o.written[eni]; found {
		return w.groups
	}
	return o.listed[eni]
}

func (o *ec2Groups) wrote(eni string, groups api.GroupSet, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.written == nil {
		o.written = map[string]write{}
	}
	o.written[eni] = write{groups, now}
}

// replace stores a listing that began at the given time, and returns the ENIs whose known groups have changed.
func (o *ec2Groups) replace(listed map[string]api.GroupSet, began time.Time) (changed map[string]bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed = map[string]bool{}
	for _, listing := range []map[string]api.GroupSet{o.listed, listed} {
		for eni := range listing {
			if !listed[eni].Equal(o.listed[eni]) {
				changed[eni] = true
			}
		}
	}
	o.listed = listed
	for eni, w := range o.written {
		shown := listed[eni].Equal(w.groups)
		delete(changed, eni)
		if began.After(w.at) && shown || began.Sub(w.at) > maxLag {
			if delete(o.written, eni); !shown {
				changed[eni] = true
			}
		}
	}
	return changed
}

// readEC2 lists the ENIs, if any pod has one, and queues the pods whose groups have changed.
func (a *Auditor) readEC2(ctx context.Context) {
	hasENIs := false
	for range a.View.EachPodENI() {
		hasENIs = true
		break
	}
	if !hasENIs {
		return
	}
	began := time.Now()
	listed, err := a.ListENIs(ctx)
	if err != nil {
		if ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot read the groups of ENIs, so changes made in EC2 go unnoticed; trying again")
		}
		return
	}
	changed := a.enis.replace(listed, began)
	if len(changed) == 0 {
		return
	}
	for pod, eni := range a.View.EachPodENI() {
		if changed[eni] {
			a.queueWhenShort(pod)
		}
	}
}

// eniOf returns the ID of the ENI that has a pod's groups, or "".
func eniOf(pod *corev1.Pod) string { return api.AddressOf(pod).Interface() }
