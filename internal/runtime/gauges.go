package runtime

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
)

var (
	conversationsGauge = prometheus.NewDesc(AppID+"_conversations", "Conversations that are open.", []string{"gateway"}, nil)
	approvalsGauge     = prometheus.NewDesc(AppID+"_approvals_pending", "Calls that await a person's decision.", []string{"gateway"}, nil)
	connectionsGauge   = prometheus.NewDesc(AppID+"_backend_connections", "Processes or remote sessions in use.", []string{"gateway", "backend"}, nil)
	failingGauge       = prometheus.NewDesc(AppID+"_backend_failing", "1 from a backend's failure until it next works.", []string{"gateway", "backend"}, nil)
)

// Gauges reads the state of the running gateways at each scrape.
type Gauges struct{}

// Describe implements [prometheus.Collector].
func (Gauges) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{conversationsGauge, approvalsGauge, connectionsGauge, failingGauge} {
		descriptions <- description
	}
}

// Collect implements [prometheus.Collector].
func (Gauges) Collect(metrics chan<- prometheus.Metric) {
	report := func(description *prometheus.Desc, value int, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	for _, g := range Gateways() {
		status := g.Status()
		report(conversationsGauge, status.Conversations, status.Name)
		if pending, err := g.Desk().Pending(context.Background()); err == nil {
			report(approvalsGauge, len(pending), status.Name)
		}
		for _, b := range status.Backends {
			report(connectionsGauge, b.Connections, status.Name, b.Name)
			report(failingGauge, map[upstream.State]int{upstream.Failing: 1}[b.State], status.Name, b.Name)
		}
	}
}
