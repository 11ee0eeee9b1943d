package console

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
)

// chart is a bar for each minute. Lengths are percentages of the plot.
type chart struct {
	Title, Top string
	Legend     []series
	Bars       []bar
}

type series struct{ Class, Label string }

type bar struct {
	X     int
	Label string
	// Layers are drawn in order, so each is as tall as all the later ones together.
	Layers []layer
}

type layer struct {
	Class     string
	Y, Height float64
}

// plot takes the values of each minute, the tallest first, and a way to write one.
func plot(title string, hour []telemetry.Minute, legend []series, measure func(*telemetry.Minute) ([]float64, string), write func(float64) string) chart {
	var top float64
	for i := range hour {
		values, _ := measure(&hour[i])
		top = max(top, values[0])
	}
	c := chart{Title: title, Top: write(top), Legend: legend}
	for i := range hour {
		values, label := measure(&hour[i])
		if values[0] == 0 {
			continue
		}
		b := bar{X: i, Label: hour[i].Start.UTC().Format("15:04 UTC: ") + label}
		for j, value := range values {
			b.Layers = append(b.Layers, layer{legend[j].Class, 100 - 100*value/top, 100 * value / top})
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

func (v *visit) showActivity(string) error {
	hour := v.gateway.LastHour(v.r.Context())
	var total telemetry.Minute
	for i := range hour {
		total.Add(&hour[i])
	}
	calls := plot("Calls a minute", hour, []series{{"good", "succeeded"}, {"warn", "failed"}, {"bad", "denied"}}, func(m *telemetry.Minute) ([]float64, string) {
		return []float64{float64(m.Calls + m.Denied), float64(m.Failed + m.Denied), float64(m.Denied)},
			fmt.Sprintf("%d succeeded, %d failed, %d denied", m.Calls-m.Failed, m.Failed, m.Denied)
	}, func(count float64) string { return strconv.Itoa(int(count)) })
	latency := plot("Latency", hour, []series{{"faint", "95th percentile"}, {"good", "median"}}, func(m *telemetry.Minute) ([]float64, string) {
		slow, median := m.Quantile(0.95), m.Quantile(0.5)
		return []float64{float64(slow), float64(median)}, fmt.Sprintf("median %s, 95th percentile %s", roughly(median), roughly(slow))
	}, func(d float64) string { return roughly(time.Duration(d)) })
	return v.render(http.StatusOK, "activity", "Activity", struct {
		Total  *telemetry.Minute
		Charts []chart
	}{&total, []chart{calls, latency}})
}
