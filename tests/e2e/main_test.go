// Package e2e_test runs berth serve on a real control plane, with EC2 and the kubelet simulated.
package e2e_test

import (
	"os"
	"testing"

	"berth.dev/berth/tests/internal/e2e"
)

func TestMain(m *testing.M) { os.Exit(e2e.Main(m)) }
