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
	const step = 50 * time.Millisecond
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(step) {
		mb := mbPerSecond * step.Seconds() * (0.7 + 0.6*s.rng.Float64())
		level := s.Choose(Topic{Name: "t"}, int(mb*1e6), s.now)
		s.Spent(time.Duration(mb*s.cost[level]*float64(time.Second)), level > 0)
		s.Spent(time.Duration(s.other*float64(step)), false)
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
	for range trialFrames {
		s.Shrank(sealed, 1000, 990, s.now)
		s.Shrank(open, 1000, 900, s.now)
	}
	_, resting := s.State(s.now)
	got := []int{resting, s.Choose(sealed, 1, s.now), s.Choose(open, 1, s.now), s.Choose(Topic{"sealed", true}, 1, s.now), s.Choose(sealed, 1, s.now.Add(restPeriod))}
	if want := []int{1, 0, 7, 7, 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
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
