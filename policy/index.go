package policy

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Index finds the policies that select a pod without trying them all. It files
// each policy under one label that a subject must have, the one that the fewest
// policies ask for, so a look-up costs what the subject's labels cost.
//
// An Index never changes. A nil Index has no policies.
type Index struct {
	policies []*Policy
	filed    map[term][]*Policy
	// unfiled policies demand no label, so most subjects match them anyway.
	unfiled      []*Policy
	usesAccounts bool
}

// term is a label that a subject may have.
type term struct {
	key, value string
	anyValue   bool
	onAccount  bool
}

// NewIndex indexes the policies of one namespace.
func NewIndex(policies []*Policy) *Index {
	x := &Index{policies: slices.SortedFunc(slices.Values(policies), byName), filed: map[term][]*Policy{}}
	demands := make([][][]term, len(x.policies))
	popularity := map[term]int{}
	for i, p := range x.policies {
		demands[i] = append(demanded(p.pod, false), demanded(p.account, true)...)
		for _, t := range slices.Concat(demands[i]...) {
			popularity[t]++
		}
	}
	for i, p := range x.policies {
		if p.Inert != "" {
			continue
		}
		x.usesAccounts = x.usesAccounts || len(p.account) > 0
		if len(demands[i]) == 0 {
			x.unfiled = append(x.unfiled, p)
			continue
		}
		for _, t := range rarest(demands[i], popularity) {
			x.filed[t] = append(x.filed[t], p)
		}
	}
	return x
}

// Policies returns every policy, by name. Do not change the slice.
func (x *Index) Policies() []*Policy {
	if x == nil {
		return nil
	}
	return x.policies
}

// UsesAccounts reports whether Select reads Subject.Account at all.
func (x *Index) UsesAccounts() bool { return x != nil && x.usesAccounts }

// Select returns the policies that apply to the subject, by name.
func (x *Index) Select(s Subject) []*Policy {
	if x == nil {
		return nil
	}
	var selected []*Policy
	try := func(candidates []*Policy) {
		for _, p := range candidates {
			if p.Selects(s) {
				selected = append(selected, p)
			}
		}
	}
	lookUp := func(set map[string]string, onAccount bool) {
		for key, value := range set {
			try(x.filed[term{key: key, value: value, onAccount: onAccount}])
			try(x.filed[term{key: key, anyValue: true, onAccount: onAccount}])
		}
	}
	try(x.unfiled)
	lookUp(s.Pod, false)
	lookUp(s.Account, true)
	slices.SortFunc(selected, byName)
	// A selector that lists a value twice is filed under it twice.
	return slices.Compact(selected)
}

// demanded returns, for each requirement that needs a label present, the terms of which one must hold.
func demanded(requirements labels.Requirements, onAccount bool) [][]term {
	var demands [][]term
	for _, r := range requirements {
		switch {
		case r.Operator() == selection.Exists:
			demands = append(demands, []term{{key: r.Key(), anyValue: true, onAccount: onAccount}})
		case namesValues(r):
			var terms []term
			for _, value := range r.ValuesUnsorted() {
				terms = append(terms, term{key: r.Key(), value: value, onAccount: onAccount})
			}
			demands = append(demands, terms)
		}
	}
	return demands
}

func rarest(demands [][]term, popularity map[term]int) []term {
	weight := func(terms []term) (sum int) {
		for _, t := range terms {
			sum += popularity[t]
		}
		return sum
	}
	return slices.MinFunc(demands, func(a, b []term) int { return cmp.Compare(weight(a), weight(b)) })
}

func byName(a, b *Policy) int { return cmp.Compare(a.Name, b.Name) }
