package ec2

import (
	"context"
	"errors"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/metrics"
)

const callTimeout = 20 * time.Second

// ErrNotLeading is returned instead of making a write without the lease.
var ErrNotLeading = errors.New("this replica no longer holds the lease")

// method is a method expression of the SDK's client.
type method[In, Out any] func(*sdk.Client, context.Context, *In, ...func(*sdk.Options)) (*Out, error)

// call is the one path by which a request reaches EC2.
func call[In, Out any](ctx context.Context, c *Client, action Action, send method[In, Out], in *In) (*Out, error) {
	client, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	budget := c.budgets[action]
	if err := budget.take(ctx, action); err != nil {
		return nil, err
	}
	// Asked after the wait for a token, which may have outlasted the lease.
	if action.writes() && c.opts.Leading != nil && !c.opts.Leading() {
		return nil, ErrNotLeading
	}

	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	start := time.Now()
	out, err := send(client, limited, in)
	metrics.EC2Duration.WithLabelValues(string(action)).Observe(time.Since(start).Seconds())
	if err == nil {
		metrics.EC2Calls.WithLabelValues(string(action), "OK").Inc()
		budget.speedUp()
		c.health.note(action, nil, time.Now())
		return out, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}

	failure := classify(action, err)
	metrics.EC2Calls.WithLabelValues(string(action), string(failure.Reason)).Inc()
	if failure.Reason == api.Throttled {
		budget.slowDown()
	}
	if c.health.note(action, failure, time.Now()) && c.opts.Denied != nil {
		c.opts.Denied(failure)
	}
	return nil, failure
}
