package ec2

import (
	"bufio"
	"errors"
	"io"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/tests/ec2sim"
)

func trimmed(in io.Reader) io.Reader {
	return &trimmedBody{in: bufio.NewReader(in), dropped: sets.New("drop")}
}

func TestTrimmedBody(t *testing.T) {
	ips := func(items string) string { return "<" + addressList + ">" + items + "</" + addressList + ">" }
	for name, c := range map[string]struct{ in, want string }{
		"an element":              {"<a><drop>1</drop><b>2</b></a>", "<a><b>2</b></a>"},
		"its children":            {"<a>\n <drop>\n  <b>1</b>\n </drop>\n</a>\n", "<a>\n</a>\n"},
		"an empty element":        {"<a><drop/><b>2</b></a>", "<a><drop/><b>2</b></a>"},
		"a longer name":           {"<dropped>1</dropped><drop><dropped>2</dropped></drop>", "<dropped>1</dropped>"},
		"text that names a tag":   {"<b>&lt;drop> drop></b><drop>&lt;/drop> /drop></drop><c/>", "<b>&lt;drop> drop></b><c/>"},
		"a list of one IP":        {"<a>" + ips("<item><b>1</b><drop>2</drop></item>") + "<b/></a>", "<a><b/></a>"},
		"a list of two IPs":       {ips("<item><b/><drop>2</drop></item><item>3</item>") + ips(""), ips("<item><b/></item><item>3</item>")},
		"a reply that is cut off": {"<a><drop>1", "<a>"},
	} {
		if err := iotest.TestReader(trimmed(iotest.OneByteReader(strings.NewReader(c.in))), []byte(c.want)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	broken := errors.New("connection reset")
	if _, err := io.ReadAll(trimmed(io.MultiReader(strings.NewReader("<a><drop>"), iotest.ErrReader(broken)))); !errors.Is(err, broken) {
		t.Errorf("a broken connection gives %v", err)
	}
}

func TestTrimmingKeepsAllThatIsRead(t *testing.T) {
	ctx, sim := t.Context(), ec2sim.New(ec2sim.Config{Seed: 1, Unthrottled: true})
	server := httptest.NewServer(sim)
	defer server.Close()
	client := sdk.New(sdk.Options{Region: sim.Region(), BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("tester", "dummy", "")})
	subnet := must(sim.AddSubnet(ec2sim.SubnetSpec{}))
	instance := must(sim.RunInstance(ec2sim.InstanceSpec{Type: "m5.large", SubnetID: subnet.ID, ConnectionTracking: ec2sim.ConnectionTracking{UDP: 40}}))
	eni := must(sim.AddENI(ec2sim.ENISpec{SubnetID: subnet.ID, Description: "<vpcId>", Tags: map[string]string{"<ownerId>": "</ownerId>"}}))
	must(eni, sim.AttachENI(eni.ID, instance.ID, 1))
	must(client.AssignPrivateIpAddresses(ctx, &sdk.AssignPrivateIpAddressesInput{NetworkInterfaceId: &eni.ID, Ipv4PrefixCount: aws.Int32(1)}))
	must(client.AssignPrivateIpAddresses(ctx, &sdk.AssignPrivateIpAddressesInput{NetworkInterfaceId: &eni.ID, SecondaryPrivateIpAddressCount: aws.Int32(2)}))

	whole, less := must(client.DescribeNetworkInterfaces(ctx, nil)).NetworkInterfaces, must(describeInterfaces(client, ctx, nil)).NetworkInterfaces
	if want, got := convert(whole, interfaceOf), convert(less, interfaceOf); len(want) != 2 || !reflect.DeepEqual(got, want) || less[0].VpcId != nil {
		t.Errorf("got ENIs %+v, want %+v and no VPC", got, want)
	}

	all, some := must(client.DescribeInstances(ctx, nil)).Reservations[0], must(describeInstances(client, ctx, nil)).Reservations[0]
	if want, got := instanceOf(&all.Instances[0]), instanceOf(&some.Instances[0]); !reflect.DeepEqual(got, want) || some.Instances[0].Placement != nil {
		t.Errorf("got instance %+v, want %+v and no placement", got, want)
	}
	if aws.ToString(some.OwnerId) == "" || aws.ToString(some.Instances[0].VpcId) == "" {
		t.Error("the account or the VPC is missing")
	}
}
