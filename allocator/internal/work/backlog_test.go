package work

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func numbered(n int) []string {
	jobs := make([]string, n)
	for i := range jobs {
		jobs[i] = strconv.Itoa(i)
	}
	return jobs
}

func TestBacklogRunsOnceInOrderAndLetsNewJobsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran []string
		jobs, p := numbered(5*longQueue), &Pool[string]{Workers: 1}
		p.Handle = func(_ context.Context, job string) (time.Duration, error) {
			time.Sleep(100 * time.Microsecond)
			if ran = append(ran, job); len(ran) == 10 {
				p.Add("new")
			}
			return 0, nil
		}
		runFor(t, p, time.Minute, slices.Concat(jobs, jobs)...)
		at := slices.Index(ran, "new")
		if at < 0 || at > longQueue+2*backlogBatch {
			t.Fatalf("the new job was number %d", at)
		}
		if !slices.Equal(slices.Delete(ran, at, at+1), jobs) {
			t.Errorf("%d jobs ran, want each of %d once and in order", len(ran)-1, len(jobs))
		}
	})
}

func TestBacklogEndsThoughTheQueueStaysLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ran := map[string]bool{}
		jobs, p := numbered(3*longQueue), &Pool[string]{Workers: 1}
		p.Handle = func(_ context.Context, job string) (time.Duration, error) {
			time.Sleep(time.Millisecond)
			ran[job] = true
			p.Add(job)
			return 0, nil
		}
		if runFor(t, p, 30*time.Second, jobs...); len(ran) != len(jobs) {
			t.Errorf("%d of %d jobs ran", len(ran), len(jobs))
		}
	})
}
