package chaos

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// lifeLabel is on every pod of the run. It holds the number of the pod's life, unless a fault made the pod.
	lifeLabel = "life"
	// jobTime is how long a Job is left. Its controller backs off for longer after a fault.
	jobTime = 5 * time.Second
)

func (l Life) pod(number int) *corev1.Pod {
	os := "linux"
	if l.Windows {
		os = "windows"
	}
	pod := &corev1.Pod{ObjectMeta: meta(fmt.Sprintf("pod-%d", number)), Spec: corev1.PodSpec{
		NodeSelector: map[string]string{corev1.LabelOSStable: os}, RestartPolicy: corev1.RestartPolicyNever,
		AutomountServiceAccountToken: new(false), Containers: []corev1.Container{{Name: "main", Image: "main"}},
	}}
	pod.Labels = map[string]string{"app": appName(l.App), corev1.LabelOSStable: os, lifeLabel: strconv.Itoa(number)}
	pod.Annotations = map[string]string{"sandbox.berth.dev/stop-after": l.Stop.String()}
	if l.Ending == Succeeds || l.Ending == Batch {
		pod.Annotations["sandbox.berth.dev/run-for"] = l.Run.String()
	}
	return pod
}

// play takes a life from its beginning to the deletion of its pod.
func (r *Run) play(ctx context.Context, lane, number int) error {
	life := r.Plan.Lives[number]
	if life.Ending == Batch {
		return r.playJob(ctx, life, number)
	}
	pod, err := r.create(ctx, life, lane, number)
	if err != nil {
		return err
	}
	switch life.Ending {
	case Survives:
		return nil
	case Abandoned:
		err = sleep(ctx, life.Run/4)
	case Succeeds:
		err = r.await(ctx, pod, corev1.PodSucceeded)
	default:
		if err = r.await(ctx, pod, corev1.PodRunning); err == nil {
			err = sleep(ctx, life.Run)
		}
	}
	if err != nil {
		return err
	}
	return persist(ctx, "deleting pod "+pod.Name, func() error { return r.end(ctx, pod, life.Ending) })
}

// create tries until the pod is stored: it is rightly refused while no replica answers, or by a full node.
func (r *Run) create(ctx context.Context, life Life, lane, number int) (pod *corev1.Pod, err error) {
	tries := 0
	err = persist(ctx, fmt.Sprintf("creating the pod of life %d", number), func() error {
		pod = life.pod(number)
		if life.Namesake {
			pod.Name = fmt.Sprintf("lane-%d", lane)
		}
		if tries++; life.Pinned {
			pod.Spec.NodeName = r.fleet.choose(life.Windows, life.Pick>>1+tries)
		}
		return r.store(ctx, pod)
	})
	return pod, err
}

// store creates a pod, or reads it if an earlier try lost only its reply.
func (r *Run) store(ctx context.Context, pod *corev1.Pod) error {
	err := r.sb.Client.Create(ctx, pod)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	var stored corev1.Pod
	if r.sb.Client.Get(ctx, client.ObjectKeyFromObject(pod), &stored) != nil || stored.Labels[lifeLabel] != pod.Labels[lifeLabel] {
		return err
	}
	*pod = stored
	return nil
}

// await returns once a pod is in a phase, has ended with its node, or is outdated.
func (r *Run) await(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase) error {
	lastRead, lastCompared := time.Now(), time.Now()
	return poll(ctx, fmt.Sprintf("waiting for pod %s (%s) to be %s", pod.Name, pod.UID, phase), 50*time.Millisecond, func() error {
		current := r.pods.get(pod.UID)
		if current == nil && time.Since(lastRead) > time.Second {
			lastRead, current = time.Now(), &corev1.Pod{}
			err := r.sb.Client.Get(ctx, client.ObjectKeyFromObject(pod), current)
			if client.IgnoreNotFound(err) != nil || current.UID != pod.UID {
				return client.IgnoreNotFound(err)
			}
		}
		switch {
		case current == nil:
			return errors.New("it has not been seen")
		case current.Status.Phase == phase, current.Status.Phase == corev1.PodFailed, current.DeletionTimestamp != nil:
			return nil
		case time.Since(lastCompared) > 2*time.Second:
			if lastCompared = time.Now(); r.outdated(ctx, current) {
				return nil
			}
		}
		return podError{current}
	})
}

func (r *Run) end(ctx context.Context, pod *corev1.Pod, how Ending) error {
	if how != Forced && how != Stripped {
		return r.delete(ctx, pod)
	}
	r.sb.Checker.ForceDeleting(pod.UID)
	if err := r.delete(ctx, pod, client.GracePeriodSeconds(0)); err != nil || how == Forced {
		return err
	}
	r.pods.noteStripped(pod.UID)
	strip := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	return client.IgnoreNotFound(r.sb.Client.Patch(ctx, &corev1.Pod{ObjectMeta: meta(pod.Name)}, strip))
}

// delete deletes this pod and no namesake.
func (r *Run) delete(ctx context.Context, pod *corev1.Pod, options ...client.DeleteOption) error {
	err := r.sb.Client.Delete(ctx, pod.DeepCopy(), append(options, client.Preconditions{UID: &pod.UID})...)
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (r *Run) playJob(ctx context.Context, life Life, number int) error {
	pod := life.pod(number)
	job := &batchv1.Job{ObjectMeta: meta(fmt.Sprintf("job-%d", number)), Spec: batchv1.JobSpec{
		Completions: new(int32(jobSize)), Parallelism: new(int32(jobSize)),
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec},
	}}
	err := persist(ctx, "creating "+job.Name, func() error { return client.IgnoreAlreadyExists(r.sb.Client.Create(ctx, job.DeepCopy())) })
	for began := time.Now(); err == nil && job.Status.CompletionTime == nil && time.Since(began) < jobTime; {
		err = sleep(ctx, time.Second)
		_ = r.sb.Client.Get(ctx, client.ObjectKeyFromObject(job), job) // or else in a second
	}
	if err != nil {
		return err
	}
	return persist(ctx, "deleting "+job.Name, func() error {
		return client.IgnoreNotFound(r.sb.Client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	})
}
