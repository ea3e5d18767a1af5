package policy_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"

	"berth.dev/berth/api"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/policy"
)

var groupID = regexp.MustCompile(`\Asg-([0-9a-f]{8}|[0-9a-f]{17})\z`)

func FuzzIsGroupID(f *testing.F) {
	for _, seed := range []string{sgA, sgB, "sg-0000000A", "sg-000-0000", sgA + "\n", "sg-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := policy.IsGroupID(text); got != groupID.MatchString(text) {
			t.Errorf("IsGroupID(%q) is %v", text, got)
		}
	})
}

// wantPrintable fails for a message that a warning header, an event or a terminal would not carry as it is.
func wantPrintable(t *testing.T, messages ...string) {
	t.Helper()
	for _, message := range messages {
		if len(message) > 8<<10 || strings.ContainsFunc(message, unicode.IsControl) {
			t.Errorf("unfit for a message: %.200q", message)
		}
	}
}

// Whatever the lists, a pod gets only real IDs, and without a fault only those that its namespace allows.
func FuzzGroupLists(f *testing.F) {
	f.Add(sgA, "db,\r\n web tier ,", sgA+"\ndb, web tier", " 3\n")
	f.Add("db", "sg-x,\x1b[2J", "", "-1")
	f.Add(sgA, "", sgA+"0", "99999999999999999999")
	f.Add(strings.Repeat("x", 9000), strings.Repeat("y", 9000), strings.Repeat("z", 9000), strings.Repeat("9", 9000))
	names := vpc{"db": sgB, "web tier": sgC}
	f.Fuzz(func(t *testing.T, id, named, allowed, warm string) {
		source := &v1beta1.SecurityGroupPolicy{}
		source.Annotations = set{api.GroupNamesAnnotation: named, api.WarmPerNodeAnnotation: warm}
		source.Spec.PodSelector, source.Spec.SecurityGroups.GroupIDs = &metav1.LabelSelector{}, []string{id}
		p := policy.Compile(source)
		rules := policy.Rules{MaxGroups: 5, Directory: names, NamespaceAnnotations: set{api.AllowedGroupsAnnotation: allowed}}
		review, grant := rules.Review(p), rules.Grant([]*policy.Policy{p}, policy.Linux)
		wantPrintable(t, slices.Concat(review.Refusals, review.Warnings)...)
		if p.WarmPerNode < 0 || !p.Selects(policy.Subject{}) {
			t.Errorf("compiled to %+v", p)
		}
		if grant.Fault != nil && len(review.Refusals)+len(review.Warnings) == 0 {
			t.Errorf("the policy passes in silence, and its pods are refused: %v", grant.Fault)
		}
		items := regexp.MustCompile(`[,\n]`).Split(allowed, -1)
		for _, group := range grant.Groups {
			listed := slices.ContainsFunc(items, func(item string) bool {
				item = strings.TrimSpace(item)
				return item == group || names[item] == group
			})
			if !groupID.MatchString(group) || grant.Fault == nil && !listed {
				t.Errorf("granted %q where %q is allowed", group, allowed)
			}
		}
	})
}

// Whatever the selector, a policy and its index select what Kubernetes' own matching does.
func FuzzSelector(f *testing.F) {
	f.Add(`{"matchLabels":{"app":"web"}}`, "app", "web")
	f.Add(`{"matchLabels":{"a":"b"},"matchExpressions":[{"key":"a","operator":"NotIn","values":["b"]}]}`, "a", "b")
	f.Add(`{"matchExpressions":[{"key":"a","operator":"In","values":["","b","b"]},{"key":"a","operator":"Exists"}]}`, "a", "")
	f.Add(`{"matchExpressions":[{"key":"a\n","operator":"\u001b"}]}`, "", "")
	f.Add(`{"matchLabels":{"a\n\u001b":"b\n\u007f"}}`, "", "")
	f.Fuzz(func(t *testing.T, text, key, value string) {
		source := &v1beta1.SecurityGroupPolicy{}
		source.Spec.PodSelector, source.Spec.SecurityGroups.GroupIDs = &metav1.LabelSelector{}, []string{sgA}
		if json.Unmarshal([]byte(text), source.Spec.PodSelector) != nil {
			t.Skip()
		}
		p, subject := policy.Compile(source), policy.Subject{Pod: set{key: value}}
		wantPrintable(t, append(p.Problems, p.Inert)...)
		reference, err := metav1.LabelSelectorAsSelector(source.Spec.PodSelector)
		want := err == nil && reference.Matches(labels.Set(subject.Pod))
		indexed := len(policy.NewIndex([]*policy.Policy{p}).Select(subject)) == 1
		if p.Selects(subject) != want || indexed != want || (len(p.Misses(subject)) == 0) != want || (len(p.Problems) > 0) != (err != nil) {
			t.Errorf("selects %v, through the index %v, misses %q, problems %q; want %v and %v", p.Selects(subject), indexed, p.Misses(subject), p.Problems, want, err)
		}
	})
}
