package auto

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// simulation drives a Controller with a budget of one core, on a made-up clock.
type simulation struct {
	*Controller
	now time.Time
	rng *rand.Rand
	// cost is CPU seconds for each MB, by level. It differs from the weights.
	cost map[int]float64
	// other is the cores that named codecs use.
	other float64
}

func simulate() *simulation {
	start := time.Unix(1000, 0)
	return &simulation{Controller: New(1, start), now: start, rng: rand.New(rand.NewPCG(1, 2)), cost: map[int]float64{1: .004, 3: .005, 7: .014}}
}

// run offers a load for a time, and returns the levels in the order of their use.
func (s *simulation) run(mbPerSecond float64, d time.Duration) (levels []int) {
	const step = 25 * time.Millisecond
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(step) {
		mb := mbPerSecond * step.Seconds() * (0.7 + 0.6*s.rng.Float64())
		level := s.Choose(Topic{Name: "t"}, int(mb*1e6), s.now)
		s.Spent(time.Duration(mb*s.cost[level]*float64(time.Second)), min(level, 1)*int(mb*1e6))
		s.Spent(time.Duration(s.other*float64(step)), 0)
		level, _ = s.State(s.now)
		levels = append(levels, level)
	}
	return slices.Compact(levels)
}

func TestTheLevelFollowsTheLoadDownAndUp(t *testing.T) {
	s := simulate()
	for _, step := range []struct {
		load float64
		want []int
	}{{20, []int{7}}, {100, []int{7, 3}}, {165, []int{3, 1}}, {500, []int{1, 0}}, {70, []int{0, 3}}, {5, []int{3, 7}}} {
		if got := s.run(step.load, time.Minute); !slices.Equal(got, step.want) {
			t.Errorf("at %v MB/s the levels were %v, want %v", step.load, got, step.want)
		}
	}
}

func TestNoSteadyLoadMakesItFlapOrOverspend(t *testing.T) {
	for load := 10.0; load < 600; load += 10 {
		s := simulate()
		s.run(load, 3*time.Second)
		levels := s.run(load, 10*time.Minute)
		if last := levels[len(levels)-1]; len(levels) > 3 || load*s.cost[last] > 1 {
			t.Errorf("at %v MB/s the levels were %v", load, levels)
		}
	}
}

func TestARiseThatKeepsFailingIsTriedEverMoreRarely(t *testing.T) {
	s := simulate()
	s.cost[7] = 0.05 // far above its weight
	s.run(30, 15*time.Minute)
	if levels := s.run(30, 15*time.Minute); len(levels) > 8 {
		t.Errorf("the levels were %v", levels)
	}
}

func TestOtherCodecWorkCountsAgainstTheBudget(t *testing.T) {
	s := simulate()
	s.other = 0.9
	if got := s.run(5, time.Minute); !slices.Equal(got, []int{7, 0}) {
		t.Errorf("the levels were %v", got)
	}
}

func TestATopicThatDoesNotShrinkRestsAndIsTriedAgain(t *testing.T) {
	s := simulate()
	sealed, open := Topic{Name: "sealed"}, Topic{Name: "open"}
	tailed, unnamed := Topic{Name: "tailed"}, Topic{ID: [16]byte{1}}
	const large, small = 100_000, 1000
	for range 300 {
		s.Shrank(sealed, large, large-100, s.now)
		s.Shrank(unnamed, large, large, s.now)
		s.Shrank(open, large, large/2, s.now)
		s.Shrank(tailed, small, small, s.now)
	}
	if _, resting := s.State(s.now); resting != 3 {
		t.Errorf("%d topics rest, want 3", resting)
	}
	for _, c := range []struct {
		topic       Topic
		size, level int
	}{
		{sealed, large, 0}, {Topic{Name: "sealed", ID: [16]byte{9}}, large, 0}, {Topic{Name: "sealed", Fetch: true}, large, 7},
		{unnamed, large, 0}, {Topic{ID: [16]byte{2}}, large, 7}, {open, large, 7}, {tailed, small, 0}, {tailed, large, 7},
	} {
		if got := s.Choose(c.topic, c.size, s.now); got != c.level {
			t.Errorf("%+v: level %d", c, got)
		}
	}
	if got := s.Choose(sealed, large, s.now.Add(restPeriod)); got != 7 {
		t.Errorf("after its rest the level is %d", got)
	}
}

func TestTrafficThatHasBecomeCheapIsCompressedAgain(t *testing.T) {
	s := simulate()
	cheap := s.cost
	s.cost = map[int]float64{1: 1, 3: 1, 7: 1}
	s.run(25, 3*time.Second)
	s.cost = cheap
	if got := s.run(25, time.Minute); !slices.Equal(got, []int{0, 7}) {
		t.Errorf("the levels were %v", got)
	}
}

func TestMadeUpTopicsAreBounded(t *testing.T) {
	s := simulate()
	for i := range 3 * maxTopics {
		s.Shrank(Topic{Name: strconv.Itoa(i)}, 1, 1, s.now)
	}
	if len(s.topics) > maxTopics {
		t.Errorf("%d topics are kept", len(s.topics))
	}
}
