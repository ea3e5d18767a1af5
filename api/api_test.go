package api_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth.dev/berth/api"
)

// annotation has the field names that the VPC CNI reads.
const annotation = `[{"eniId":"eni-1","ifAddress":"02:00:00:00:00:01","privateIp":"10.0.0.5","ipv6Addr":"2001:db8::5","vlanId":7,` +
	`"subnetCidr":"10.0.0.0/20","subnetV6Cidr":"2001:db8::/64","associationID":"trunk-assoc-1"}]`

func TestBranchENIIsWrittenAsTheCNIReadsIt(t *testing.T) {
	eni := api.BranchENI{
		ID: "eni-1", MAC: "02:00:00:00:00:01", IPv4: "10.0.0.5", IPv6: "2001:db8::5", VLAN: 7,
		SubnetCIDR: "10.0.0.0/20", SubnetV6CIDR: "2001:db8::/64", AssociationID: "trunk-assoc-1",
	}
	if got := eni.String(); got != annotation {
		t.Errorf("got  %s\nwant %s", got, annotation)
	}
	if got, err := api.ParseBranchENI(annotation); got != eni || err != nil {
		t.Errorf("read back %+v, %v", got, err)
	}
}

func TestParseBranchENI(t *testing.T) {
	for text, wantErr := range map[string]string{
		`[{"eniId":"e","vlanId":1}]`:                          "", // older controllers wrote no associationID
		"\r\n [{\"eniId\":\"e\",\"vlanId\":120,\"new\":1}]\n": "",
		``:                             "not a JSON list",
		`{"eniId":"e","vlanId":1}`:     "not a JSON list",
		`[{"eniId":"e","vlanId":"1"}]`: "not a JSON list",
		`null`:                         "lists 0 ENIs",
		`[{},{}]`:                      "lists 2 ENIs",
		`[{"vlanId":1}]`:               "no eniId",
		`[{"eniId":"e"}]`:              "vlanId 0, outside 1 to 120",
		`[{"eniId":"e","vlanId":121}]`: "vlanId 121",
	} {
		_, err := api.ParseBranchENI(text)
		if (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
			t.Errorf("%q: got error %v, want %q", text, err, wantErr)
		}
	}
}

func FuzzParseBranchENI(f *testing.F) {
	for _, seed := range []string{annotation, `[null]`, `[{"eniId":"\ud800<","vlanId":1}]`, `[{"eniId":"e","vlanId":4294967297}]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		eni, err := api.ParseBranchENI(text)
		if err != nil {
			if eni != (api.BranchENI{}) {
				t.Errorf("%+v comes with the error %v", eni, err)
			}
			return
		}
		if eni.ID == "" || eni.VLAN < 1 || eni.VLAN > api.MaxVLAN {
			t.Errorf("accepted %+v", eni)
		}
		if again, err := api.ParseBranchENI(eni.String()); again != eni || err != nil {
			t.Errorf("%+v reads back as %+v, %v", eni, again, err)
		}
	})
}

func TestParseGroupSet(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "",
		" , ,":                     "",
		"sg-b,sg-a,sg-b":           "sg-a,sg-b",
		" sg-b ,\r\n\tsg-a,\r\n  ": "sg-a,sg-b",
	} {
		if got := api.ParseGroupSet(text).String(); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestNewGroupSetLeavesItsArgumentAlone(t *testing.T) {
	ids := []string{"sg-b", "sg-a", "sg-b"}
	if set := api.NewGroupSet(ids...); set.String() != "sg-a,sg-b" || !slices.Equal(ids, []string{"sg-b", "sg-a", "sg-b"}) {
		t.Errorf("got %v, and the argument is now %v", set, ids)
	}
}

func FuzzParseGroupSet(f *testing.F) {
	f.Add("sg-b, sg-a", "sg-a,,\n")
	f.Add("\xff, \u00a0", "")
	f.Fuzz(func(t *testing.T, first, second string) {
		set := api.ParseGroupSet(first + "," + second)
		for i, id := range set {
			if id == "" || id != strings.TrimSpace(id) || i > 0 && set[i-1] >= id {
				t.Errorf("%q is not a sorted set of trimmed IDs", []string(set))
			}
		}
		for _, same := range []string{set.String(), second + "," + first + "," + first} {
			if again := api.ParseGroupSet(same); !again.Equal(set) {
				t.Errorf("%q reads as %q, want %q", same, again, set)
			}
		}
	})
}

func TestRequestedByLooksWhereTheCNILooks(t *testing.T) {
	amount := func(n string) corev1.ResourceList {
		return corev1.ResourceList{api.PodENI.Name(): resource.MustParse(n)}
	}
	limit := func(n string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Limits: amount(n)}}
	}
	for name, c := range map[string]struct {
		spec corev1.PodSpec
		want bool
	}{
		"on the first container": {corev1.PodSpec{Containers: []corev1.Container{limit("1"), {}}}, true},
		"behind a sidecar":       {corev1.PodSpec{Containers: []corev1.Container{{}, limit("1")}}, false},
		"on an init container":   {corev1.PodSpec{InitContainers: []corev1.Container{limit("1")}, Containers: []corev1.Container{{}}}, false},
		"a limit of zero":        {corev1.PodSpec{Containers: []corev1.Container{limit("0")}}, false},
		"a request alone":        {corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amount("1")}}}}, false},
		"hostNetwork":            {corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{limit("1")}}, false},
		"no containers":          {corev1.PodSpec{}, false},
	} {
		pod := &corev1.Pod{Spec: c.spec}
		if got := api.PodENI.RequestedBy(pod); got != c.want || api.WindowsIP.RequestedBy(pod) {
			t.Errorf("%s: requests an ENI: %v, want %v and no Windows IP", name, got, c.want)
		}
	}
}
