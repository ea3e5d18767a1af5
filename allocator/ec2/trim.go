package ec2

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Decoding the listings of ENIs and instances is most of an idle leader's work. Cutting out the XML
// elements that interfaceOf and instanceOf do not read is much cheaper than decoding them.
var (
	describeInterfaces = without((*sdk.Client).DescribeNetworkInterfaces,
		"association", "attachTime", "availabilityZone", "availabilityZoneId", "deleteOnTermination", "groupName", "instanceOwnerId",
		"ipv6Native", "operator", "ownerId", "primary", "privateDnsName", "requesterId", "requesterManaged", "sourceDestCheck", "vpcId")
	describeInstances = without((*sdk.Client).DescribeInstances,
		"association", "attachTime", "blockDeviceMapping", "cpuOptions", "deleteOnTermination", "description", "groupName",
		"iamInstanceProfile", "instanceOwnerId", "ipv4PrefixSet", "ipv6AddressesSet", "macAddress", "metadataOptions", "operator",
		"placement", "privateDnsName", "privateIpAddressesSet", "sourceDestCheck", "tagSet")
)

// without returns a method whose replies lack some elements. None of those may occur inside itself.
func without[In, Out any](send method[In, Out], elements ...string) method[In, Out] {
	dropped := sets.New(elements...)
	trim := func(o *sdk.Options) { o.HTTPClient = trimmingClient{o.HTTPClient, dropped} }
	return func(client *sdk.Client, ctx context.Context, in *In, options ...func(*sdk.Options)) (*Out, error) {
		return send(client, ctx, in, append(options, trim)...)
	}
}

type trimmingClient struct {
	next    sdk.HTTPClient
	dropped sets.Set[string]
}

func (c trimmingClient) Do(request *http.Request) (*http.Response, error) {
	reply, err := c.next.Do(request)
	if err == nil && reply.StatusCode == http.StatusOK {
		reply.Body = &trimmedBody{Closer: reply.Body, in: bufio.NewReaderSize(reply.Body, 64<<10), dropped: c.dropped}
	}
	return reply, err
}

// trimmedBody reads one tag at a time, with the text before it. Text cannot look like a tag, because XML escapes "<".
type trimmedBody struct {
	io.Closer
	in      *bufio.Reader
	dropped sets.Set[string]
	// until is the closing tag of the element that is being dropped.
	until []byte
	kept  bytes.Buffer
	// addresses has an ENI's list of IPs until its end shows whether it is needed.
	addresses []byte
	err       error
}

func (b *trimmedBody) Read(p []byte) (int, error) {
	for b.kept.Len() < len(p) && b.err == nil {
		var part []byte
		part, b.err = b.in.ReadSlice('>')
		_, tag, _ := bytes.Cut(part, []byte("<"))
		switch name, whole := bytes.CutSuffix(tag, []byte(">")); {
		case len(b.until) > 0:
			if bytes.Equal(tag, b.until) {
				b.until = b.until[:0]
			}
		case whole && b.drops(name): // Text before an element is only white space.
			b.until = append(append(b.until, '/'), tag...)
		case len(b.addresses) > 0, string(name) == addressList:
			b.addresses = append(b.addresses, part...)
			if string(name) == "/"+addressList {
				b.endAddresses()
			}
		default:
			b.kept.Write(part)
		}
	}
	if b.kept.Len() == 0 {
		return 0, b.err
	}
	return b.kept.Read(p)
}

const addressList = "privateIpAddressesSet"

// endAddresses drops a list of one IP, as every branch has. That IP is the primary one, which the ENI names by itself too.
func (b *trimmedBody) endAddresses() {
	if bytes.Count(b.addresses, []byte("<item>")) > 1 {
		b.kept.Write(b.addresses)
	}
	b.addresses = b.addresses[:0]
}

func (b *trimmedBody) drops(name []byte) bool {
	_, found := b.dropped[string(name)] // Unlike Has, this does not copy the name.
	return found
}
