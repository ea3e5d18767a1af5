package e2e_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
)

// holdOp is a pod getting an address or giving it up.
type holdOp struct {
	release      bool
	pod, address string
}

// holdModel is the ledger as one sequential lock for each address. The state is the holder.
// A hold may be repeated by its holder, and a release frees only the pod's own address.
var holdModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byAddress := map[string][]porcupine.Operation{}
		for _, op := range history {
			address := op.Input.(holdOp).address
			byAddress[address] = append(byAddress[address], op)
		}
		return slices.Collect(maps.Values(byAddress))
	},
	Init: func() any { return "" },
	Step: func(holder, input, _ any) (bool, any) {
		op := input.(holdOp)
		if op.release {
			return holder == op.pod, ""
		}
		return holder == "" || holder == op.pod, op.pod
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

func TestHoldModel(t *testing.T) {
	hold := func(pod, address string, call, ret int64) porcupine.Operation {
		return porcupine.Operation{Input: holdOp{false, pod, address}, Call: call, Return: ret}
	}
	release := func(pod, address string, call, ret int64) porcupine.Operation {
		return porcupine.Operation{Input: holdOp{true, pod, address}, Call: call, Return: ret}
	}
	for name, tc := range map[string]struct {
		history []porcupine.Operation
		want    bool
	}{
		"one after the other":       {[]porcupine.Operation{hold("a", "x", 0, 1), release("a", "x", 2, 3), hold("b", "x", 4, 5)}, true},
		"a hold during the release": {[]porcupine.Operation{hold("a", "x", 0, 1), release("a", "x", 3, 6), hold("b", "x", 2, 4)}, true},
		"a repeated hold":           {[]porcupine.Operation{hold("a", "x", 0, 2), hold("a", "x", 1, 3)}, true},
		"two addresses":             {[]porcupine.Operation{hold("a", "x", 0, 2), hold("b", "y", 1, 3)}, true},
		"both win a race":           {[]porcupine.Operation{hold("a", "x", 0, 2), hold("b", "x", 1, 3)}, false},
		"a hold before the release": {[]porcupine.Operation{hold("a", "x", 0, 1), hold("b", "x", 2, 3), release("a", "x", 4, 5)}, false},
		"released by another":       {[]porcupine.Operation{hold("a", "x", 0, 1), release("b", "x", 2, 3)}, false},
		"one release for two holds": {[]porcupine.Operation{hold("a", "x", 0, 1), release("a", "x", 2, 9), hold("b", "x", 3, 4), hold("c", "x", 5, 6)}, false},
	} {
		if got := porcupine.CheckOperations(holdModel, tc.history); got != tc.want {
			t.Errorf("%s: linearizable is %t, want %t", name, got, tc.want)
		}
	}
}
