package ec2sim

import (
	"bytes"
	"encoding/xml"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// document writes XML directly, because reflection would dominate a page of 1,000 interfaces.
type document struct{ bytes.Buffer }

func (d *document) in(name string, content func()) {
	d.WriteByte('<')
	d.WriteString(name)
	d.WriteByte('>')
	content()
	d.WriteString("</")
	d.WriteString(name)
	d.WriteByte('>')
}

func (d *document) text(name, value string) {
	d.in(name, func() {
		if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || r == '<' || r == '>' || r == '&' }) {
			_ = xml.EscapeText(d, []byte(value)) // writes to a buffer cannot fail
		} else {
			d.WriteString(value)
		}
	})
}

func (d *document) optional(name, value string) {
	if value != "" {
		d.text(name, value)
	}
}

func (d *document) number(name string, n int)     { d.text(name, strconv.Itoa(n)) }
func (d *document) flag(name string, value bool)  { d.text(name, strconv.FormatBool(value)) }
func (d *document) time(name string, t time.Time) { d.text(name, timestamp(t)) }

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func (d *document) tags(tags map[string]string) {
	items(d, "tagSet", slices.Sorted(maps.Keys(tags)), func(key string) {
		d.text("key", key)
		d.text("value", tags[key])
	})
}

func items[T any](d *document, name string, values []T, content func(T)) {
	d.in(name, func() {
		for _, v := range values {
			d.in("item", func() { content(v) })
		}
	})
}
