package kubelet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"berth.dev/berth/tests/ec2sim"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// machine is an instance with a trunk.
type machine struct {
	ec2sim.Instance
	ec2    *ec2sim.Sim
	subnet ec2sim.Subnet
	trunk  string
}

func newMachine(ec2 *ec2sim.Sim) machine {
	m := machine{ec2: ec2, subnet: must(ec2.AddSubnet(ec2sim.SubnetSpec{}))}
	m.Instance = must(ec2.RunInstance(ec2sim.InstanceSpec{Type: "m5.large", SubnetID: m.subnet.ID}))
	trunk := must(ec2.AddENI(ec2sim.ENISpec{SubnetID: m.subnet.ID, Trunk: true}))
	m.trunk = must(trunk.ID, ec2.AttachENI(trunk.ID, m.ID, 1))
	return m
}

func (m machine) branch(vlan int) (e ec2sim.ENI, annotation string) {
	e = must(m.ec2.AssociateENI(must(m.ec2.AddENI(ec2sim.ENISpec{SubnetID: m.subnet.ID})).ID, m.trunk, vlan))
	return e, fmt.Sprintf(`[{"eniId":%q,"ifAddress":%q,"privateIp":%q,"ipv6Addr":"","vlanId":%d,"subnetCidr":%q,"subnetV6Cidr":""}]`,
		e.ID, e.MAC, e.IPs[0], vlan, m.subnet.CIDR)
}

func TestBranchMustAgreeWithEC2(t *testing.T) {
	ec2 := ec2sim.New(ec2sim.Config{})
	m := newMachine(ec2)
	e, good := m.branch(7)
	if ip, err := branchIP(ec2, good, m.Instance); err != nil || ip != e.IPs[0] {
		t.Errorf("got %v, %v; want %v", ip, err, e.IPs[0])
	}
	_, elsewhere := newMachine(ec2).branch(7)
	_, highVLAN := m.branch(121)
	wrong := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for annotation, want := range map[string]string{
		"": "no annotation", "{": "does not parse", "[]": "0 interfaces", elsewhere: "not on a trunk", highVLAN: "not between",
		wrong(e.ID, "eni-0"):                        "does not exist",
		wrong(`"vlanId":7`, `"vlanId":8`):           "has VLAN 7",
		wrong(e.MAC, "02:00"):                       "has MAC",
		wrong(e.IPs[0].String(), m.IP.String()):     "addresses",
		wrong(m.subnet.CIDR.String(), "10.0.0.0/8"): "gateway",
	} {
		if _, err := branchIP(ec2, annotation, m.Instance); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", annotation, err, want)
		}
	}
}

func TestWindowsAddressMustAgreeWithEC2(t *testing.T) {
	ec2 := ec2sim.New(ec2sim.Config{})
	m := newMachine(ec2)
	for _, what := range []string{"SecondaryPrivateIpAddressCount", "Ipv4PrefixCount"} {
		query := "/?Action=AssignPrivateIpAddresses&NetworkInterfaceId=" + m.PrimaryENI + "&" + what + "=1"
		ec2.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, query, http.NoBody))
	}
	e, _ := ec2.ENI(m.PrimaryENI)
	secondary, ofPrefix := e.IPs[1].String(), e.Prefixes[0].Addr().String()
	for annotation, want := range map[string]bool{
		secondary + "/20": true, ofPrefix + "/32": true,
		secondary + "/32": false, ofPrefix + "/20": false, secondary: false, m.IP.String() + "/20": false, "10.9.9.9/32": false, "": false,
	} {
		if _, err := windowsIP(ec2, annotation, m.Instance); (err == nil) != want {
			t.Errorf("%q: got %v, want success to be %v", annotation, err, want)
		}
	}
}
