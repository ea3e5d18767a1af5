package certs

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/api"
)

// ServiceHost is the name by which API servers reach Berth in a cluster.
const ServiceHost = api.Name + "." + api.Namespace + ".svc"

// Options configure a Keeper. The zero value runs Berth's own CA.
type Options struct {
	// Hosts are names and IP addresses for the serving certificate, in addition to ServiceHost.
	Hosts []string
	// Dir holds tls.crt and tls.key that someone else issues. With it, a Keeper writes
	// nothing, and Hosts do not apply.
	Dir     string
	Periods Periods
}

// Periods time the rotation. Zero means the default.
type Periods struct {
	// CA is the lifetime of a CA: a year.
	CA time.Duration
	// Serving is the lifetime of a serving certificate: a week.
	Serving time.Duration
	// Settle is how long a new CA is in the bundles before a replica moves to it: a minute.
	Settle time.Duration
	// Overlap is how long an old CA stays after that: five minutes. It must exceed Settle.
	Overlap time.Duration
}

func (p Periods) withDefaults() Periods {
	const day = 24 * time.Hour
	return Periods{
		CA:      cmp.Or(p.CA, 365*day),
		Serving: cmp.Or(p.Serving, 7*day),
		Settle:  cmp.Or(p.Settle, time.Minute),
		Overlap: cmp.Or(p.Overlap, 5*time.Minute),
	}
}

// tick is how often time-driven steps are checked.
func (p Periods) tick() time.Duration { return min(time.Second, p.Settle/5) }

// rest replaces tick while nothing is wrong. A change to the Secret or to a configuration ends it.
func (p Periods) rest() time.Duration {
	return max(p.tick(), min(5*time.Second, p.Settle/5, p.Serving/10))
}

// Validate reports options that cannot work.
func (o Options) Validate() error {
	for _, host := range o.Hosts {
		// A certificate's names must be ASCII. Check before ToLower, which maps some other letters to ASCII.
		ascii := !strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII })
		if net.ParseIP(host) == nil && (!ascii || len(validation.IsDNS1123Subdomain(strings.ToLower(host))) > 0) {
			return fmt.Errorf("--tls-host %q: give a DNS name or an IP address, with no scheme or port", host)
		}
	}
	if p := o.Periods.withDefaults(); p.tick() <= 0 || p.Serving <= p.tick()*3 || p.Overlap <= p.Settle || p.CA <= p.Settle*3 {
		return errors.New("certificate periods leave no time to rotate: Overlap and a third of CA must exceed Settle")
	}
	return nil
}
