package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const waitLimit = 3 * time.Minute

// finalError ends an await at once.
type finalError struct{ error }

// await retries a check until it passes. If it never does, the error gives its last objection.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[finalError](err); ok {
			return final.error
		}
		if ctx.Err() == nil {
			last = err
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, errors.Join(ctx.Err(), last))
		}
	}
}

// sleep returns false if the context ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
