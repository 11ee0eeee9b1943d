package telemetry

import (
	"math"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxMoments bounds the events that all of a gateway's timelines have together.
	maxMoments = 10_000
	// Minutes is how far the counts go back.
	Minutes = 60
	// Durations are counted in steps of a quarter of a doubling, from a microsecond to an hour.
	stepsPerDoubling = 4
	durationSteps    = 32 * stepsPerDoubling
)

// Moment is an event with its time.
type Moment struct {
	audit.Event
	Time time.Time
}

// Minute is the calls of one.
type Minute struct {
	Start time.Time
	// Calls have ended, and Failed are those of them that did so with an error. Denied ones never ran.
	Calls, Failed, Denied int
	// Durations has how many took each step of time.
	Durations [durationSteps]int32
}

// Add counts another minute's calls too.
func (m *Minute) Add(other *Minute) {
	m.Calls, m.Failed, m.Denied = m.Calls+other.Calls, m.Failed+other.Failed, m.Denied+other.Denied
	for step, count := range other.Durations {
		m.Durations[step] += count
	}
}

// Quantile returns, to within a tenth, the time that such a share of the calls took at most.
func (m *Minute) Quantile(share float64) time.Duration {
	left := share * float64(m.Calls)
	for step, count := range m.Durations {
		if left -= float64(count); count > 0 && left <= 0 {
			return time.Duration(math.Exp2((float64(step)+0.5)/stepsPerDoubling)) * time.Microsecond
		}
	}
	return 0
}

// Activity is what a gateway has done lately. It is kept in memory only, and without bodies.
type Activity struct {
	mu      sync.Mutex
	moments []Moment
	// next is the place of the oldest moment, once there are as many as fit.
	next    int
	minutes [Minutes]Minute
}

// Note takes an event of a conversation's, and ignores any other.
func (a *Activity) Note(event *audit.Event) {
	const longest = 512
	if event.Conversation == "" {
		return
	}
	moment := Moment{*event, time.Now()}
	moment.Body, moment.Target, moment.Reason = nil, wire.Shorten(event.Target, longest), wire.Shorten(event.Reason, longest)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.moments) < maxMoments {
		a.moments = append(a.moments, moment)
	} else {
		a.moments[a.next], a.next = moment, (a.next+1)%maxMoments
	}
	switch event.Kind {
	case audit.Denial:
		a.minuteLocked(moment.Time).Denied++
	case audit.Result:
		minute := a.minuteLocked(moment.Time)
		if minute.Calls++; event.Outcome == audit.Failed || event.Outcome == audit.ToolError {
			minute.Failed++
		}
		minute.Durations[min(int(stepsPerDoubling*math.Log2(float64(max(event.Duration.Microseconds(), 1)))), durationSteps-1)]++
	default:
	}
}

func (a *Activity) minuteLocked(at time.Time) *Minute {
	number := at.Unix() / 60
	minute := &a.minutes[number%Minutes]
	if minute.Start.Unix() != number*60 {
		*minute = Minute{Start: time.Unix(number*60, 0)}
	}
	return minute
}

// LastHour returns its minutes, oldest first.
func (a *Activity) LastHour() []Minute {
	a.mu.Lock()
	defer a.mu.Unlock()
	hour, now := make([]Minute, Minutes), time.Now()
	for i := range hour {
		hour[i] = *a.minuteLocked(now.Add(time.Duration(i+1-Minutes) * time.Minute))
	}
	return hour
}

// Timeline returns what is still known of a conversation, oldest first.
func (a *Activity) Timeline(conversation string) (timeline []Moment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.moments {
		if moment := &a.moments[(a.next+i)%len(a.moments)]; moment.Conversation == conversation {
			timeline = append(timeline, *moment)
		}
	}
	return timeline
}
