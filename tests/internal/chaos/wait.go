package chaos

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long anything is waited for. It covers the expiry of a hold on a busy machine.
var Patience = 4 * time.Minute

// persist repeats a request until it succeeds.
func persist(ctx context.Context, what string, try func() error) error {
	return poll(ctx, what, 500*time.Millisecond, try)
}

// poll repeats a check until it passes, and fails with its last objection if it never does.
func poll(ctx context.Context, what string, interval time.Duration, check func() error) error {
	for deadline := time.Now().Add(Patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || sleep(ctx, interval) != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
