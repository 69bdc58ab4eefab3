// Snapshots of a fake hybrid, in memory and on disk. Every run is checked against one with no cache.
#include <cmath>
#include <fstream>

#include "test/random_traffic.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

using Tokens = std::vector<Token>;

Tokens text(int count, int seed) { return random_tokens(count, kFakeVocabulary, seed); }

Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens branch(Tokens tokens, int at, int added = 9) {
  const Token other = (tokens[at] + 1 + added) % kFakeVocabulary;
  tokens.resize(at);
  return tokens + Tokens(added, other);
}

struct Hybrid : FakeEngine {
  explicit Hybrid(int snapshots = 32, int context = 1024)
      : FakeEngine({.context = context, .spare_pages = 400, .snapshots = snapshots}) {}

  const FinishEvent& read(Tokens prompt, std::vector<int> points = {}) {
    return run({.prompt = std::move(prompt), .max_tokens = 1, .resume_points = std::move(points)}).end;
  }
  void stop() {
    engine.prepare_for_exit();
    save_all(engine);
  }
};

// An agent's conversation, with the resume points that the worker gives it.
struct Agent {
  // Returns how many tokens beyond the new ones were computed.
  int turn(FakeEngine& fake, int added, int reply_tokens = 12) {
    const int known = static_cast<int>(history.size());
    history = history + text(added, ++seed);
    const int length = static_cast<int>(history.size());
    const RequestId id = fake.submit({.prompt = history,
                                      .max_tokens = reply_tokens,
                                      .resume_points = {system, known, length - 3},
                                      .system_end = system});
    fake.finish_all();
    history = history + fake.outcomes.at(id).ids();
    return known - fake.outcomes.at(id).end.cached_tokens;
  }

  int seed;
  int system = 100;
  Tokens history = text(system, 0);
};

std::vector<std::filesystem::path> snapshot_files(const SavedKv& disk) {
  std::vector<std::filesystem::path> paths = disk.pages();
  std::erase_if(paths, [](const auto& path) { return path.extension() != ".1"; });
  return paths;
}

}  // namespace

TEST(hybrid_traffic_changes_no_bit_and_loses_no_snapshot) {
  int64_t preemptions = 0, resumed_early = 0, accepted = 0;
  for_each_seed(150, [&](Dice& dice) {
    FakeSetup setup = random_setup(dice);
    setup.snapshots = 1 + dice.below(dice.one_in(2) ? 4 : 40);
    setup.drafter = static_cast<FakeDrafter>(dice.below(5));
    setup.draft_length = dice.below(8);
    if (!dice.one_in(4)) setup.windows.clear();
    FakeEngine fake(setup);
    play_traffic(fake, dice, 30);
    preemptions += fake.engine.stats().preemptions;
    for (const auto& [id, outcome] : fake.outcomes) {
      resumed_early += outcome.end.reuse == ReuseReason::kSnapshot && outcome.end.cached_tokens > 0;
      accepted += outcome.end.accepted_tokens;
    }
  });
  CHECK(preemptions > 0 && resumed_early > 0 && accepted > 0);
}

TEST(hybrid_resumes_at_the_last_snapshot_and_says_so) {
  Hybrid fake;
  const Tokens prompt = text(300, 1);
  const Tokens reply = fake.run({.prompt = prompt, .max_tokens = 20, .resume_points = {50, 200}}).ids();
  // The last token of a reply that was cut off has not been read.
  const FinishEvent& next = fake.read(prompt + reply + text(9, 2));
  CHECK(next.cached_tokens == 319 && next.reuse == ReuseReason::kExactPrefix);
  CHECK(fake.read(prompt).cached_tokens == 299);
  const FinishEvent& edited = fake.read(branch(prompt, 230));
  CHECK(edited.cached_tokens == 200 && edited.matched_tokens == 230 && edited.reuse == ReuseReason::kSnapshot);
  const FinishEvent& again = fake.read(branch(prompt, 230, 5));
  CHECK(again.cached_tokens == 230 && again.reuse == ReuseReason::kMismatch);
  CHECK(fake.read(branch(prompt, 49)).cached_tokens == 0);
}

TEST(hybrid_keeps_two_snapshots_within_a_reply) {
  Hybrid fake(32, 1200);
  const Tokens prompt = text(40, 1);
  const Tokens whole = prompt + fake.run({.prompt = prompt, .max_tokens = 900}).ids();
  CHECK(fake.engine.stats().snapshots.kept == 4);
  CHECK(fake.read(branch(whole, 900)).cached_tokens == 40 + 768);
  CHECK(fake.read(branch(whole, 700)).cached_tokens == 40 + 512);
  CHECK(fake.read(branch(whole, 500)).cached_tokens == 39);
}

TEST(hybrid_that_is_cancelled_resumes_to_the_token) {
  Hybrid fake;
  const Tokens prompt = text(300, 1);
  const RequestId id = fake.submit({.prompt = prompt, .max_tokens = 50});
  fake.step(), fake.step();
  fake.engine.cancel(id);
  CHECK(fake.read(prompt).cached_tokens == 128);
}

TEST(hybrid_has_a_snapshot_at_each_milestone_even_among_drafts) {
  for (const int prompt_length : {8300, 8170}) {
    FakeEngine fake({.context = 8400, .drafter = FakeDrafter::kSuffix, .draft_length = 7, .snapshots = 8});
    const Tokens prompt = text(prompt_length, 1);
    const Tokens whole = prompt + fake.run({.prompt = prompt, .max_tokens = 80}).ids();
    const int cached = fake.run({.prompt = branch(whole, 8240), .max_tokens = 1}).end.cached_tokens;
    CHECK(cached >= 8192 && cached <= 8199);
  }
}

TEST(hybrid_gives_up_the_ends_of_conversations_last) {
  Hybrid fake(32, 4096);
  Agent paused{1000}, busy{2000};
  CHECK(paused.turn(fake, 200) == 100 && busy.turn(fake, 50) == 0);
  for (int turn = 0; turn < 40; turn++) CHECK(busy.turn(fake, 60) == 1);
  CHECK(paused.turn(fake, 20) == 1 && Agent{3000}.turn(fake, 40) == 0);
  // What is left of the long conversation's snapshots is spread over it.
  for (const int at : {1000, 1800, 2600}) CHECK(at - fake.read(branch(busy.history, at)).cached_tokens < 900);
}

TEST(hybrid_whose_room_is_full_of_ends_still_keeps_resume_points) {
  Hybrid fake;
  for (int seed = 10; seed < 30; seed++) fake.read(text(50, seed));
  fake.read(text(300, 1), {100, 200});
  CHECK(fake.read(branch(text(300, 1), 250)).cached_tokens == 200);
}

TEST(hybrid_keeps_the_file_of_an_end_past_a_side_request) {
  const SavedKv disk;
  Agent agent{1000};
  Hybrid first, after_a_crash;
  first.engine.open_disk(disk.options());
  agent.turn(first, 50), save_all(first.engine);
  Agent{2000, agent.system, agent.history}.turn(first, 30), save_all(first.engine);
  after_a_crash.engine.open_disk(disk.options());
  CHECK(agent.turn(after_a_crash, 50) == 1);
}

TEST(hybrid_forgets_the_snapshots_of_a_session) {
  const SavedKv disk;
  Hybrid fake;
  fake.engine.open_disk(disk.options());
  fake.run({.prompt = text(100, 1), .max_tokens = 5, .session = "a", .system_end = 40});
  fake.run({.prompt = branch(text(100, 1), 40), .max_tokens = 5, .session = "b", .system_end = 40});
  save_all(fake.engine);
  CHECK(fake.engine.stats().snapshots.kept == 5 && snapshot_files(disk).size() == 5);
  fake.engine.forget_session("a");
  save_all(fake.engine);
  CHECK(fake.engine.stats().snapshots.kept == 3 && snapshot_files(disk).size() == 3);
}

TEST(hybrid_resumes_to_the_token_after_a_restart_and_keeps_only_the_newest_ends) {
  const SavedKv disk;
  Agent agent{1000};
  for (int start = 0; start < 2; start++) {
    Hybrid fake;
    fake.engine.open_disk(disk.options());
    for (int turn = 0; turn < 5; turn++) {
      CHECK(agent.turn(fake, 50) == (start + turn == 0 ? 100 : 1));
      save_all(fake.engine);
    }
    // The system prompt's, two ends and an old one. Two of the first run's were never restored, and so are not known.
    CHECK(std::ssize(snapshot_files(disk)) == 4 + 2 * start && disk_stats(fake.engine).restored_snapshots == start);
  }
}

TEST(hybrid_sets_a_bad_snapshot_aside_and_resumes_at_an_earlier_one) {
  for (const bool is_foreign : {false, true}) {
    const SavedKv disk;
    const Tokens prompt = text(200, 1);
    Hybrid first;
    first.engine.open_disk(disk.options());
    first.read(prompt, {70, 150});
    first.stop();
    // Names start with two digits for each token of the snapshot's page.
    const auto file_at = [&](size_t position) {
      const auto files = snapshot_files(disk);
      return *std::ranges::find(files, 2 * (position % kPageTokens),
                                [](const auto& path) { return path.filename().string().find('-'); });
    };
    if (is_foreign) {
      std::filesystem::copy_file(file_at(70), file_at(200), std::filesystem::copy_options::overwrite_existing);
    } else {
      std::fstream(file_at(200), std::ios::in | std::ios::out).seekp(235).write("bad", 3);
    }
    std::filesystem::resize_file(file_at(199), 100);
    Hybrid second;
    second.engine.open_disk(disk.options());
    CHECK(second.read(prompt + text(9, 2)).restored_tokens == 150 && disk_stats(second.engine).set_aside_files == 2);
  }
}

TEST(hybrid_finds_a_snapshot_in_memory_whose_pages_are_on_disk) {
  const SavedKv disk;
  FakeEngine fake({.context = 300, .spare_pages = 0, .snapshots = 32});
  DiskOptions options = disk.options();
  options.snapshot_allowance = {0, 0};
  fake.engine.open_disk(options);
  for (const int seed : {1, 2}) fake.run({.prompt = text(280, seed), .max_tokens = 1}), save_all(fake.engine);
  CHECK(fake.run({.prompt = text(290, 1), .max_tokens = 1}).end.cached_tokens == 280);
}

// The allowance is scaled to the fake state, so the count of files is that of Qwen3.5-27B with its MTP head.
TEST(hybrid_session_of_500_turns_writes_under_20_gb_of_snapshots) {
  constexpr double kRealBytes = 156'893'184 + 4 * 5120;
  const SavedKv disk;
  FakeEngine fake({.context = 12'000, .snapshots = 32});
  const auto state_bytes = static_cast<double>(fake.network.snapshot_bytes(8).size());
  DiskOptions options = disk.options();
  for (size_t* bytes : {&options.snapshot_allowance.per_request, &options.snapshot_allowance.most})
    *bytes = static_cast<size_t>(std::ceil(static_cast<double>(*bytes) * state_bytes / kRealBytes));
  fake.engine.open_disk(options);
  Agent agent{1000};
  for (int turn = 0; turn < 500; turn++) {
    CHECK(agent.turn(fake, 20, 3) == (turn == 0 ? 100 : 1));
    if (turn % 2 == 0) save_all(fake.engine);
  }
  fake.engine.prepare_for_exit();
  save_all(fake.engine);
  const double written = static_cast<double>(disk_stats(fake.engine).saved_snapshots) * kRealBytes;
  std::printf("  %.1f GB written, %zu files left\n", written / 1e9, snapshot_files(disk).size());
  CHECK(written > 10e9 && written < 20e9 && snapshot_files(disk).size() < 10);
}

}  // namespace rekindle::test
