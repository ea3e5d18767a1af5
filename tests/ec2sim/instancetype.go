package ec2sim

import (
	"iter"
	"maps"
	"slices"
	"strconv"

	limits "github.com/aws/amazon-vpc-resource-controller-k8s/pkg/aws/vpc"
)

// InstanceType holds the network limits of an instance type.
type InstanceType struct {
	Name string
	// Interfaces includes the trunk. With no Branches, the type cannot have one.
	Interfaces, AddressesPerInterface, Branches int
	// Nitro types, like bare-metal ones, can be given prefixes.
	Nitro bool

	bareMetal bool
}

func knownTypes() map[string]InstanceType {
	types := make(map[string]InstanceType, len(limits.Limits))
	for name, l := range limits.Limits {
		types[name] = InstanceType{
			Name: name, Interfaces: l.Interface, AddressesPerInterface: l.IPv4PerInterface,
			Branches: l.BranchInterface, Nitro: l.Hypervisor == "nitro", bareMetal: l.IsBareMetal,
		}
	}
	return types
}

// AddInstanceType adds a type that AWS's table lacks, or replaces one.
func (s *Sim) AddInstanceType(t InstanceType) {
	defer s.lock()()
	s.types[t.Name] = t
}

// InstanceType returns the limits of a type.
func (s *Sim) InstanceType(name string) (InstanceType, bool) {
	defer s.lock()()
	t, ok := s.types[name]
	return t, ok
}

func (t *InstanceType) hypervisor() string {
	switch {
	case t.bareMetal:
		return ""
	case t.Nitro:
		return "nitro"
	}
	return "xen"
}

func (s *Sim) describeInstanceTypes(req *request) (reply, error) {
	one := func(name string) *InstanceType {
		if t, ok := s.types[name]; ok {
			return &t
		}
		return nil
	}
	addresses := textField(func(t *InstanceType) string { return strconv.Itoa(t.AddressesPerInterface) })
	return listing[InstanceType]{
		kind: typeKind, idParameter: "InstanceType", set: "instanceTypeSet", pageLimit: 100,
		one: one, render: renderInstanceType,
		after: func(seq int) iter.Seq2[int, *InstanceType] {
			return func(yield func(int, *InstanceType) bool) {
				for i, name := range slices.Sorted(maps.Keys(s.types)) {
					if i >= seq && !yield(i+1, one(name)) {
						return
					}
				}
			}
		},
		fields: map[string]field[InstanceType]{
			"instance-type": textField(func(t *InstanceType) string { return t.Name }),
			"hypervisor":    textField((*InstanceType).hypervisor),
			"bare-metal":    flagField(func(t *InstanceType) bool { return t.bareMetal }),

			"network-info.maximum-network-interfaces":   textField(func(t *InstanceType) string { return strconv.Itoa(t.Interfaces) }),
			"network-info.ipv4-addresses-per-interface": addresses,
			"network-info.ipv6-addresses-per-interface": addresses,
		},
	}.describe(req)
}

func renderInstanceType(d *document, t *InstanceType) {
	d.text("instanceType", t.Name)
	d.optional("hypervisor", t.hypervisor())
	d.flag("bareMetal", t.bareMetal)
	d.in("networkInfo", func() {
		d.number("maximumNetworkInterfaces", t.Interfaces)
		d.number("maximumNetworkCards", 1)
		d.number("defaultNetworkCardIndex", 0)
		items(d, "networkCards", []int{0}, func(card int) {
			d.number("networkCardIndex", card)
			d.number("maximumNetworkInterfaces", t.Interfaces)
		})
		d.number("ipv4AddressesPerInterface", t.AddressesPerInterface)
		d.number("ipv6AddressesPerInterface", t.AddressesPerInterface)
		d.flag("ipv6Supported", true)
	})
}
