package ec2sim_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"berth.dev/berth/tests/ec2sim"
)

// account is a simulator with one subnet, and the real SDK pointed at it.
type account struct {
	*ec2sim.Sim
	api    *ec2.Client
	subnet ec2sim.Subnet
}

// inProcess carries the SDK's requests without a socket, so that tests can run on a fake clock.
type inProcess struct{ http.Handler }

func (p inProcess) Do(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p.ServeHTTP(recorder, req.Clone(req.Context()))
	return recorder.Result(), nil
}

func newAccount(subnet ec2sim.SubnetSpec) *account {
	sim := ec2sim.New(ec2sim.Config{Seed: 1, Unthrottled: true})
	return &account{Sim: sim, subnet: must(sim.AddSubnet(subnet)), api: ec2.New(ec2.Options{
		Region: sim.Region(), BaseEndpoint: aws.String("http://127.0.0.1"), HTTPClient: inProcess{sim},
		Credentials: credentials.NewStaticCredentialsProvider("tester", "dummy", ""), Retryer: aws.NopRetryer{},
	})}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (a *account) instance(instanceType string) ec2sim.Instance {
	return must(a.RunInstance(ec2sim.InstanceSpec{Type: instanceType, SubnetID: a.subnet.ID}))
}

func (a *account) eni() string { return must(a.AddENI(ec2sim.ENISpec{SubnetID: a.subnet.ID})).ID }

func (a *account) trunkOn(inst ec2sim.Instance) string {
	trunk := must(a.AddENI(ec2sim.ENISpec{SubnetID: a.subnet.ID, Trunk: true}))
	return must(trunk.ID, a.AttachENI(trunk.ID, inst.ID, 1))
}

func (a *account) create(t *testing.T, in ec2.CreateNetworkInterfaceInput) (*ec2.CreateNetworkInterfaceOutput, error) {
	in.SubnetId = &a.subnet.ID
	return a.api.CreateNetworkInterface(t.Context(), &in)
}

func (a *account) associate(t *testing.T, branch, trunk string, vlan int32) (*ec2.AssociateTrunkInterfaceOutput, error) {
	return a.api.AssociateTrunkInterface(t.Context(), &ec2.AssociateTrunkInterfaceInput{BranchInterfaceId: &branch, TrunkInterfaceId: &trunk, VlanId: &vlan})
}

func (a *account) describe(t *testing.T, ids ...string) (*ec2.DescribeNetworkInterfacesOutput, error) {
	return a.api.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: ids})
}

// code returns a call's EC2 error code, or "" if it succeeded.
func code[T any](_ T, err error) string {
	var coded interface{ ErrorCode() string }
	if errors.As(err, &coded) {
		return coded.ErrorCode()
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func filter(name string, values ...string) []types.Filter {
	return []types.Filter{{Name: &name, Values: values}}
}

func tagged(key, value string) []types.TagSpecification {
	return []types.TagSpecification{{ResourceType: types.ResourceTypeNetworkInterface, Tags: []types.Tag{{Key: &key, Value: &value}}}}
}
