package ec2sim_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"berth.dev/berth/tests/ec2sim"
)

func get(sim *ec2sim.Sim, query string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	sim.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/?"+query, http.NoBody))
	return recorder
}

func TestRawRequests(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{})
	for _, f := range []ec2sim.Fault{{Action: "CreateTags", Code: "Unavailable"}, {Action: "DeleteTags"}} {
		expect(t, a.AddFault(f), nil)
	}
	const describe = "Action=DescribeNetworkInterfaces&"
	for _, tc := range []struct {
		query, want string
		status      int
	}{
		{"Action=DescribeSecurityGroups&Filter.1.Name=group-name&Filter.1.Value.1=def*", "<groupName>default<", 200},
		{"", "MissingAction", 400},
		{"Action=Dance", "InvalidAction", 400},
		{"Action=%zz", "MalformedQueryString", 400},
		{"Action=CreateNetworkInterface", "MissingParameter", 400},
		{"Action=CreateNetworkInterface&ClientToken=" + strings.Repeat("x", 65), "InvalidParameterValue", 400},
		{describe + "Filter.1.Name=colour&Filter.1.Value.1=red", "The filter 'colour' is invalid", 400},
		{describe + "MaxResults=4", "InvalidParameterValue", 400},
		{describe + "MaxResults=1001", "InvalidParameterValue", 400},
		{describe + "MaxResults=5&NetworkInterfaceId.1=eni-1", "InvalidParameterCombination", 400},
		{describe + "NextToken=x", "InvalidPaginationToken", 400},
		{describe + "DryRun=true", "DryRunOperation", 412},
		{"Action=CreateTags", "Unavailable", 503},
		{"Action=DeleteTags", "InternalError", 500},
	} {
		if got := get(a.Sim, tc.query); got.Code != tc.status || !strings.Contains(got.Body.String(), tc.want) {
			t.Errorf("%s: got %d %s, want %d with %s", tc.query, got.Code, got.Body, tc.status, tc.want)
		}
	}
}

func TestPagesSurviveDeletes(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{})
	for range 2500 {
		a.eni()
	}
	seen := 0
	pages := ec2.NewDescribeNetworkInterfacesPaginator(a.api, &ec2.DescribeNetworkInterfacesInput{Filters: filter("vpc-id", a.VPCID()), MaxResults: new(int32(1000))})
	for pages.HasMorePages() {
		for _, e := range must(pages.NextPage(t.Context())).NetworkInterfaces {
			seen++
			expect(t, a.RemoveENI(*e.NetworkInterfaceId), nil)
		}
	}
	expect(t, seen, 2500)
	expect(t, a.CallsBy("tester")["DescribeNetworkInterfaces"], 3)
	tooMany := filter("subnet-id", strings.Fields(strings.Repeat("x ", 201))...)
	expect(t, code(a.api.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{Filters: tooMany})), "FilterLimitExceeded")
}

func TestTokenRecoversALostReply(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{})
	expect(t, a.AddFault(ec2sim.Fault{Action: "*", Count: 1}), nil)
	expect(t, a.AddFault(ec2sim.Fault{Action: "CreateNetworkInterface", Count: 1, AfterEffect: true}), nil)
	in := ec2.CreateNetworkInterfaceInput{ClientToken: new("once")}
	expect(t, code(a.create(t, in)), "InternalError")
	expect(t, len(a.ENIs()), 0)
	expect(t, code(a.create(t, in)), "InternalError")
	expect(t, a.FillSubnet(a.subnet.ID, 0), nil)
	expect(t, *must(a.create(t, in)).NetworkInterface.NetworkInterfaceId, a.ENIs()[0].ID)
	in.Description = new("other")
	expect(t, code(a.create(t, in)), "IdempotentParameterMismatch")
	expect(t, len(a.ENIs()), 1)
	expect(t, a.Calls()["CreateNetworkInterface"], 4)
	expect(t, a.AddFault(ec2sim.Fault{Action: "Dance"}) != nil, true)
}

func TestBucketsAndLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(ec2sim.SubnetSpec{})
		a.SetThrottled(true)
		admitted := func(query string) (n int) {
			for get(a.Sim, query).Code != http.StatusServiceUnavailable {
				n++
			}
			return n
		}
		for query, want := range map[string][2]int{
			"Action=AssociateTrunkInterface": {50, 5}, "Action=DeleteNetworkInterface": {100, 5}, "Action=CreateTags": {100, 10},
			"Action=DescribeSubnets": {50, 10}, "Action=DescribeSubnets&MaxResults=5": {100, 20},
		} {
			burst := admitted(query)
			time.Sleep(time.Second + time.Millisecond)
			expect(t, [2]int{burst, admitted(query)}, want)
		}
		a.SetLatency(300*time.Millisecond, 100*time.Millisecond)
		start := time.Now()
		must(a.create(t, ec2.CreateNetworkInterfaceInput{}))
		must(a.describe(t))
		expect(t, time.Since(start), 400*time.Millisecond)
	})
}

func TestReadsLagWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(ec2sim.SubnetSpec{})
		a.SetReadLag(2 * time.Second)
		id := must(a.create(t, ec2.CreateNetworkInterfaceInput{})).NetworkInterface.NetworkInterfaceId
		expect(t, code(a.describe(t, *id)), "InvalidNetworkInterfaceID.NotFound")
		answers := map[string]bool{}
		for range 20 {
			answers[code(a.api.CreateNetworkInterfacePermission(t.Context(), &ec2.CreateNetworkInterfacePermissionInput{NetworkInterfaceId: id, Permission: "INSTANCE-ATTACH"}))] = true
		}
		expect(t, answers[""] && answers["InvalidNetworkInterfaceID.NotFound"], true)

		time.Sleep(2 * time.Second)
		must(a.api.DeleteNetworkInterface(t.Context(), &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: id}))
		expect(t, len(a.ENIs()), 0)
		expect(t, code(a.describe(t, *id)), "")
		time.Sleep(2 * time.Second)
		expect(t, code(a.describe(t, *id)), "InvalidNetworkInterfaceID.NotFound")
	})
}

func BenchmarkDescribeAmong10000(b *testing.B) {
	a := newAccount(ec2sim.SubnetSpec{PrefixLen: 16})
	for range 10000 {
		a.eni()
	}
	for name, query := range map[string]string{"full page": "MaxResults=1000", "no match": "Filter.1.Name=tag:k&Filter.1.Value.1=v"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				get(a.Sim, "Action=DescribeNetworkInterfaces&"+query)
			}
		})
	}
}
