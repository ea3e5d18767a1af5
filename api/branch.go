package api

import (
	"encoding/json"
	"fmt"
)

// MaxVLAN is the highest VLAN that the CNI accepts. The lowest is 1.
const MaxVLAN = 120

// BranchENI is the value of the PodENI annotation, as the VPC CNI reads it.
type BranchENI struct {
	ID            string `json:"eniId"`
	MAC           string `json:"ifAddress"`
	IPv4          string `json:"privateIp"`
	IPv6          string `json:"ipv6Addr"`
	VLAN          int32  `json:"vlanId"`
	SubnetCIDR    string `json:"subnetCidr"`
	SubnetV6CIDR  string `json:"subnetV6Cidr"`
	AssociationID string `json:"associationID"`
}

// String returns the annotation: a JSON list of this one ENI.
func (b BranchENI) String() string {
	value, _ := json.Marshal([]BranchENI{b}) //nolint:errchkjson // strings and a number always encode
	return string(value)
}

// ParseBranchENI reads a PodENI annotation.
func ParseBranchENI(annotation string) (BranchENI, error) {
	var list []BranchENI
	if err := json.Unmarshal([]byte(annotation), &list); err != nil {
		return BranchENI{}, fmt.Errorf("annotation %s is not a JSON list of ENIs: %w", PodENI, err)
	}
	if len(list) != 1 {
		return BranchENI{}, fmt.Errorf("annotation %s lists %d ENIs, not one", PodENI, len(list))
	}
	eni := list[0]
	if eni.ID == "" {
		return BranchENI{}, fmt.Errorf("annotation %s has no eniId", PodENI)
	}
	if eni.VLAN < 1 || eni.VLAN > MaxVLAN {
		return BranchENI{}, fmt.Errorf("annotation %s has vlanId %d, outside 1 to %d", PodENI, eni.VLAN, MaxVLAN)
	}
	return eni, nil
}
