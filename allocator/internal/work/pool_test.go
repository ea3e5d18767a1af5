package work

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// runFor runs a pool on the bubble's clock, after queueing jobs.
func runFor(t *testing.T, p *Pool[string], d time.Duration, jobs ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	run := p.Open()
	for _, job := range jobs {
		p.Add(job)
	}
	synctest.Wait()
	run(ctx)
}

func TestFailingJobBacksOffForEverAndBlocksNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := map[string]int{}
		p := &Pool[string]{Workers: 1, Handle: func(_ context.Context, job string) (time.Duration, error) {
			if runs[job]++; job == "bad" {
				return 0, ErrRetry
			}
			return 0, nil
		}}
		runFor(t, p, time.Hour, "bad", "good")
		if atCap := int(time.Hour / maxBackoff); runs["good"] != 1 || runs["bad"] < atCap || runs["bad"] > atCap+10 {
			t.Errorf("got %v, want one good run and about %d bad ones", runs, atCap)
		}
	})
}

func TestUrgentJobsGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		p := &Pool[string]{Workers: 1, Priority: func(job string) Priority {
			return map[string]Priority{"pod": Urgent, "vlan": Unblocking}[job]
		}}
		p.Handle = func(_ context.Context, job string) (time.Duration, error) {
			order = append(order, job)
			return 0, nil
		}
		runFor(t, p, time.Second, "refill", "refill", "pod", "vlan")
		if want := []string{"vlan", "pod", "refill"}; !slices.Equal(order, want) {
			t.Errorf("got %q, want %q", order, want)
		}
	})
}

func TestJobsWaitForTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran time.Time
		regained := time.Now().Add(time.Minute)
		p := &Pool[string]{Workers: 1, Leading: func() bool { return time.Now().After(regained) }}
		p.Handle = func(context.Context, string) (time.Duration, error) {
			ran = time.Now()
			return 0, nil
		}
		runFor(t, p, time.Hour, "job")
		if !ran.After(regained) {
			t.Errorf("the job ran at %s, and the lease came at %s", ran, regained)
		}
	})
}

func TestAllGoesOnAfterAFailure(t *testing.T) {
	var done atomic.Int32
	failure := errors.New("failure")
	err := All(make([]int, 3*atOnce), func(int) error {
		if done.Add(1) == 1 {
			return failure
		}
		return nil
	})
	if !errors.Is(err, failure) || done.Load() != 3*atOnce {
		t.Errorf("got %v after %d items", err, done.Load())
	}
}
