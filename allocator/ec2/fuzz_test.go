package ec2

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
)

// Whatever a description lacks or garbles, it is read, and only real addresses come of it.
func FuzzDescriptions(f *testing.F) {
	for _, seed := range []string{
		`{}`,
		`{"Attachment":{},"TagSet":[{}],"Groups":[{},{"GroupId":"a"}],"Ipv6Addresses":[{}],"Ipv4Prefixes":[{},{"Ipv4Prefix":"10.0.0.16/28"}]}`,
		`{"Status":"available","PrivateIpAddresses":[{},{"PrivateIpAddress":"10.0.0.4","Primary":true},{"PrivateIpAddress":"10.0.0.5"}]}`,
		`{"InstanceId":"i-1","State":{"Name":"terminated"},"NetworkInterfaces":[{},{"Attachment":{"DeviceIndex":1}},{"Attachment":{}}]}`,
		`{"Ipv6CidrBlockAssociationSet":[{},{"Ipv6CidrBlockState":{}}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var (
			eni      types.NetworkInterface
			instance types.Instance
			subnet   types.Subnet
		)
		if errors.Join(json.Unmarshal(text, &eni), json.Unmarshal(text, &instance), json.Unmarshal(text, &subnet)) != nil {
			t.Skip()
		}
		got := interfaceOf(&eni)
		if slices.Contains(got.Secondary, netip.Addr{}) || slices.Contains(got.Prefixes, netip.Prefix{}) || !got.InUse && eni.Status != "available" {
			t.Errorf("got %+v", got)
		}
		machine := instanceOf(&instance)
		if primary, ok := machine.Primary(); ok && (primary.Attachment.Instance != machine.ID || primary.Attachment.DeviceIndex != 0) ||
			machine.Terminated && instance.State.Name != "terminated" {
			t.Errorf("got %+v", machine)
		}
		if got := subnetOf(&subnet); got.CIDR != "" && subnet.CidrBlock == nil {
			t.Errorf("got %+v", got)
		}
	})
}

// Whatever EC2 says, the error has a reason and fits an event. With no status, an unknown code is no proof that a write failed.
func FuzzClassify(f *testing.F) {
	f.Add("UnauthorizedOperation", fmt.Sprintf("%900s", "é"))
	f.Add("InvalidParameterValue", "")
	f.Add("", "\xff")
	f.Fuzz(func(t *testing.T, code, message string) {
		reply := &smithy.GenericAPIError{Code: code, Message: message}
		for _, err := range []error{reply, fmt.Errorf("%w: %w", errNoCredentials, reply), fmt.Errorf("%s: %w: %s", code, errNoCredentials, message)} {
			if e := classify(DeleteInterface, err); e.Reason == "" || utf8.RuneCountInString(e.message) > maxMessage+1 {
				t.Errorf("got %+v", *e)
			}
		}
		if _, known := reasons[code]; !known && Refused(classify(DeleteInterface, reply)) {
			t.Errorf("code %q counts as a refusal", code)
		}
	})
}

// A zone of any kind gives its region.
func FuzzRegionOfZone(f *testing.F) {
	for _, seed := range []string{"", "us-west-2a", "us-gov-east-1b", "us-west-2-lax-1a", "us-east-1-wl1-bos-wlz-1", "a.example/-b-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, zone string) {
		region := regionOfZone.FindString(zone)
		// The region becomes part of a host name.
		if slices.ContainsFunc([]byte(region), func(c byte) bool { return c != '-' && (c < 'a' || c > 'z') && (c < '0' || c > '9') }) {
			t.Errorf("got %q", region)
		}
		for _, suffix := range []string{"a", "-lax-1a"} {
			if again := regionOfZone.FindString(region + suffix); region != "" && again != region {
				t.Errorf("a zone of %q gives %q", region, again)
			}
		}
	})
}
