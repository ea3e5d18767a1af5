// Package iam holds calls to the simulator to the shipped IAM policies. It knows only the part of
// IAM's language that they use, and rejects the rest: it is a model, and no proof of what AWS does.
package iam

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"berth.dev/berth/manifests"
)

// Policy is the statements of one or more documents.
type Policy []statement

type statement struct {
	Sid, Effect      string
	Action, Resource []string
	// Condition maps an operator to keys and their patterns.
	Condition map[string]map[string]string
}

// Load reads manifests/iam/NAME.json for each name, and fills in the placeholders.
func Load(cluster, vpc string, names ...string) (Policy, error) {
	var policy Policy
	for _, name := range names {
		text, err := fs.ReadFile(manifests.FS, "iam/"+name+".json")
		if err != nil {
			return nil, err
		}
		var document struct {
			Version   string
			Statement Policy
		}
		decoder := json.NewDecoder(strings.NewReader(strings.NewReplacer("CLUSTER_NAME", cluster, "VPC_ID", vpc).Replace(string(text))))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&document); err != nil {
			return nil, fmt.Errorf("%s.json: %w", name, err)
		}
		policy = append(policy, document.Statement...)
	}
	for _, s := range policy {
		if s.Effect != "Allow" {
			return nil, fmt.Errorf("statement %s: only Allow is modelled", s.Sid)
		}
		for operator := range s.Condition {
			if !slices.Contains([]string{"StringEquals", "StringLike", "ArnLike"}, operator) {
				return nil, fmt.Errorf("statement %s: %s is not modelled", s.Sid, operator)
			}
		}
	}
	return policy, nil
}

// Actions lists the calls that any statement names, sorted and without "ec2:".
func (p Policy) Actions() []string {
	var actions []string
	for _, s := range p {
		for _, action := range s.Action {
			actions = append(actions, strings.TrimPrefix(action, "ec2:"))
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

// access is one action on one resource. A call needs all of its accesses to be allowed.
type access struct {
	action, resource string
	context          map[string]string
}

func (p Policy) allows(a access) bool {
	return slices.ContainsFunc(p, func(s statement) bool {
		return slices.Contains(s.Action, "ec2:"+a.action) && s.holds(a.context) &&
			slices.ContainsFunc(s.Resource, func(pattern string) bool { return like(pattern, a.resource) })
	})
}

func (s statement) holds(context map[string]string) bool {
	for operator, patterns := range s.Condition {
		for key, pattern := range patterns {
			value, present := context[key]
			if !present || !like(pattern, value) || operator == "StringEquals" && value != pattern {
				return false
			}
		}
	}
	return true
}

func like(pattern, text string) bool {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(text)
}
