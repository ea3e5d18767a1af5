package policy_test

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/policy"
)

var (
	keys      = rapid.SampledFrom([]string{"a", "b", "c"})
	values    = rapid.SampledFrom([]string{"", "x", "y"})
	labelSets = rapid.MapOfN(keys, values, 0, 3)

	requirements = rapid.Custom(func(t *rapid.T) metav1.LabelSelectorRequirement {
		r := metav1.LabelSelectorRequirement{Key: keys.Draw(t, "key")}
		r.Operator = rapid.SampledFrom([]metav1.LabelSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist"}).Draw(t, "operator")
		if r.Operator == "In" || r.Operator == "NotIn" {
			r.Values = rapid.SliceOfN(values, 1, 3).Draw(t, "values")
		}
		return r
	})
	selectors = rapid.Ptr(rapid.Custom(func(t *rapid.T) metav1.LabelSelector {
		return metav1.LabelSelector{
			MatchLabels:      rapid.MapOfN(keys, values, 0, 1).Draw(t, "labels"),
			MatchExpressions: rapid.SliceOfN(requirements, 0, 2).Draw(t, "expressions"),
		}
	}), true)
)

// The reference is Kubernetes's own matching, tried on every policy.
func TestIndexAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		subject := policy.Subject{Pod: labelSets.Draw(t, "pod"), Account: labelSets.Draw(t, "account")}
		passes := func(source *metav1.LabelSelector, have set) bool {
			selector, err := metav1.LabelSelectorAsSelector(source)
			if err != nil {
				t.Fatal(err)
			}
			return source == nil || selector.Matches(labels.Set(have))
		}
		var all []*policy.Policy
		var want, got []string
		for i := range 30 {
			source := &v1beta1.SecurityGroupPolicy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("p%02d", i)}}
			spec := &source.Spec
			spec.SecurityGroups.GroupIDs = []string{sgA}
			spec.PodSelector, spec.ServiceAccountSelector = selectors.Draw(t, "podSelector"), selectors.Draw(t, "accountSelector")
			all = append(all, policy.Compile(source))
			if (spec.PodSelector != nil || spec.ServiceAccountSelector != nil) &&
				passes(spec.PodSelector, subject.Pod) && passes(spec.ServiceAccountSelector, subject.Account) {
				want = append(want, source.Name)
			}
		}
		index := policy.NewIndex(all)
		if !index.UsesAccounts() {
			subject.Account = nil
		}
		for _, p := range index.Select(subject) {
			got = append(got, p.Name)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("selected %v, want %v", got, want)
		}
	})
}

// Every policy shares one label with the pod, so the index must file each under its other.
func BenchmarkSelect(b *testing.B) {
	for _, n := range []int{1, 1000} {
		b.Run(fmt.Sprintf("policies=%d", n), func(b *testing.B) {
			var all []*policy.Policy
			for i := range n {
				all = append(all, compile(b, fmt.Sprint("p", i), fmt.Sprintf("podSelector: {matchLabels: {env: prod, name: app-%d}}, %s", i, groupA), nil))
			}
			index := policy.NewIndex(all)
			subject := policy.Subject{Pod: set{"env": "prod", "name": "app-0", "pod-template-hash": "5d9c"}}
			for b.Loop() {
				if len(index.Select(subject)) != 1 {
					b.Fatal("wrong selection")
				}
			}
		})
	}
}
