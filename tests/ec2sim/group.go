package ec2sim

import (
	"slices"
	"strings"
)

// Group is a security group. Rules are not simulated.
type Group struct {
	ID, Name, Description string
	Tags                  map[string]string
}

// AddGroup creates a security group.
func (s *Sim) AddGroup(name string) (Group, error) {
	defer s.lock()()
	return deref(s.addGroup(name, name, nil))
}

// Groups returns every security group, oldest first, starting with the VPC's default one.
func (s *Sim) Groups() []Group {
	defer s.lock()()
	return s.groups.copies()
}

// GroupName returns the name of a group that exists or once did, or else "".
func (s *Sim) GroupName(id string) string {
	value, _ := s.groupNames.Load(id)
	name, _ := value.(string)
	return name
}

func (s *Sim) addGroup(name, description string, tags map[string]string) (*Group, error) {
	if name == "" || len(name) > 255 || strings.HasPrefix(name, "sg-") {
		return nil, invalid("Value (%s) for parameter GroupName is invalid: expected 1 to 255 characters, not starting with sg-", name)
	}
	for g := range s.groups.all() {
		if strings.EqualFold(g.Name, name) {
			return nil, fail("InvalidGroup.Duplicate", "The security group '%s' already exists for VPC '%s'", name, s.vpcID)
		}
	}
	return s.putNewGroup(name, description, tags), nil
}

func (s *Sim) putNewGroup(name, description string, tags map[string]string) *Group {
	g := &Group{ID: s.newID("sg"), Name: name, Description: description, Tags: tags}
	s.groupNames.Store(g.ID, name)
	s.groups.put(s.actor, g.ID, g)
	return g
}

// resolveGroups returns the sorted set that an interface gets when a call names these groups.
func (s *Sim) resolveGroups(ids []string) ([]string, error) {
	if len(ids) == 0 {
		return []string{s.defaultGroup}, nil
	}
	ids = distinct(ids)
	for _, id := range ids {
		if s.groups.get(id) == nil {
			return nil, groupKind.notFound(id)
		}
	}
	if len(ids) > s.knobs.groupQuota {
		return nil, fail("SecurityGroupsPerInterfaceLimitExceeded", "The maximum number of security groups per interface (%d) has been reached.", s.knobs.groupQuota)
	}
	return ids, nil
}

func (s *Sim) createSecurityGroup(req *request) (reply, error) {
	name, description, tags := req.required("GroupName"), req.required("GroupDescription"), req.tagsFor("security-group")
	if id := req.text("VpcId"); id != "" && id != s.vpcID {
		req.reject(vpcKind.notFound(id))
	}
	if req.err != nil {
		return nil, req.err
	}
	g, err := s.addGroup(name, description, tags)
	return func(d *document) {
		done(d)
		d.text("groupId", g.ID)
		d.text("securityGroupArn", s.arn("security-group", g.ID))
		d.tags(g.Tags)
	}, err
}

func (s *Sim) deleteSecurityGroup(req *request) (reply, error) {
	id := req.required("GroupId")
	switch {
	case req.err != nil:
		return nil, req.err
	case s.groups.get(id) == nil:
		return nil, groupKind.notFound(id)
	case id == s.defaultGroup:
		return nil, fail("CannotDelete", "The default security group '%s' cannot be deleted by a user", id)
	}
	for e := range s.enis.all() {
		if slices.Contains(e.Groups, id) {
			return nil, fail("DependencyViolation", "resource %s has a dependent object", id)
		}
	}
	s.groups.put(s.actor, id, nil)
	return func(d *document) { done(d); d.text("groupId", id) }, nil
}

func (s *Sim) describeSecurityGroups(req *request) (reply, error) {
	if len(req.list("GroupName")) > 0 {
		return nil, fail("VPCIdNotSpecified", "No default VPC for this user: use the filter group-name")
	}
	return listing[Group]{
		kind: groupKind, idParameter: "GroupId", set: "securityGroupInfo", render: s.renderGroup,
		tags: func(g *Group) map[string]string { return g.Tags },
		fields: withUnset(map[string]field[Group]{
			"group-id":    textField(func(g *Group) string { return g.ID }),
			"group-name":  textField(func(g *Group) string { return g.Name }),
			"description": textField(func(g *Group) string { return g.Description }),
			"vpc-id":      fixedField[Group](s.vpcID),
			"owner-id":    fixedField[Group](accountID),
		}, "ip-permission.cidr ip-permission.group-id ip-permission.protocol ip-permission.from-port ip-permission.to-port"),
	}.from(s, &s.groups).describe(req)
}

func (s *Sim) renderGroup(d *document, g *Group) {
	d.text("ownerId", accountID)
	d.text("groupId", g.ID)
	d.text("groupName", g.Name)
	d.text("groupDescription", g.Description)
	d.text("vpcId", s.vpcID)
	d.text("securityGroupArn", s.arn("security-group", g.ID))
	d.text("ipPermissions", "")
	d.text("ipPermissionsEgress", "")
	d.tags(g.Tags)
}
