package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Metric describes one of Berth's metrics.
type Metric struct {
	Name, Type, Help string
	Labels           []string
}

// Catalog lists Berth's metrics. A registry cannot, as it leaves out those that have no sample yet.
func Catalog() []Metric { return slices.Clone(registry.all) }

var registry = &catalog{factory: promauto.With(metrics.Registry)}

// catalog registers metrics and remembers them.
type catalog struct {
	factory promauto.Factory
	all     []Metric
}

func (c *catalog) NewCounterVec(opts prometheus.CounterOpts, labels []string) *prometheus.CounterVec {
	c.all = append(c.all, Metric{opts.Name, "counter", opts.Help, labels})
	return c.factory.NewCounterVec(opts, labels)
}

func (c *catalog) NewGauge(opts prometheus.GaugeOpts) prometheus.Gauge {
	c.all = append(c.all, Metric{opts.Name, "gauge", opts.Help, nil})
	return c.factory.NewGauge(opts)
}

func (c *catalog) NewGaugeVec(opts prometheus.GaugeOpts, labels []string) *prometheus.GaugeVec {
	c.all = append(c.all, Metric{opts.Name, "gauge", opts.Help, labels})
	return c.factory.NewGaugeVec(opts, labels)
}

func (c *catalog) NewHistogramVec(opts prometheus.HistogramOpts, labels []string) *prometheus.HistogramVec {
	c.all = append(c.all, Metric{opts.Name, "histogram", opts.Help, labels})
	return c.factory.NewHistogramVec(opts, labels)
}

// NewGaugeDesc declares a gauge that a collector computes at each scrape.
func (c *catalog) NewGaugeDesc(opts prometheus.GaugeOpts, labels []string) *prometheus.Desc {
	c.all = append(c.all, Metric{opts.Name, "gauge", opts.Help, labels})
	return prometheus.NewDesc(opts.Name, opts.Help, labels, nil)
}
