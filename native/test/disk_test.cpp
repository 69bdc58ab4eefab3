// KV on disk. Every run on a fake engine is checked against one without pages.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "test/random_traffic.h"
#include "test/saved_kv.h"

namespace rekindle::test {
namespace {

namespace fs = std::filesystem;

// It saves before it ends, as the engine's thread does.
struct SavingEngine : FakeEngine {
  explicit SavingEngine(const DiskOptions& options, const FakeSetup& setup = {}) : FakeEngine(setup) {
    engine.open_disk(options);
  }
  SavingEngine(const SavingEngine&) = delete;
  SavingEngine& operator=(const SavingEngine&) = delete;
  ~SavingEngine() { save_all(engine); }

  const FinishEvent& read(std::vector<Token> prompt, const std::string& session = {}) {
    return run({.prompt = std::move(prompt), .max_tokens = 1, .session = session}).end;
  }
};

std::vector<Token> text(int count, int seed) { return random_tokens(count, kFakeVocabulary, seed); }

std::vector<Token> branch(std::vector<Token> tokens, int at) {
  tokens.resize(at + 1);
  tokens.back() = (tokens.back() + 1) % kFakeVocabulary;
  return tokens;
}

std::string content_of(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void put(const fs::path& path, const std::string& bytes) {
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

constexpr const char* kModelFolder = "0123456789abcdef0123456789abcdef/";

fs::path put_aged(const SavedKv& disk, const std::string& name, int seconds) {
  const fs::path path = fs::path(disk.options().folder) / name;
  fs::create_directories(path.parent_path());
  put(path, "x");
  fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::seconds(seconds));
  return path;
}

// The offsets are those of docs/saved-kv.md.
void reseal(std::string& bytes) {
  const uint64_t sum = checksum(std::as_bytes(std::span(bytes).first(216)));
  std::memcpy(&bytes[216], &sum, sizeof sum);
}

void damage(const fs::path& path, const std::string& other, Dice& dice) {
  std::string bytes = content_of(path);
  const auto anywhere = [&] { return dice.below(static_cast<int>(bytes.size())); };
  switch (dice.below(bytes.size() < 232 ? 1 : 9)) {
    case 0:
      return put(path, other);
    case 1:
      bytes.resize(anywhere());
      break;
    case 2:
      bytes.append(1 + dice.below(99), 'x');
      break;
    case 3:
      std::fill(bytes.begin() + anywhere(), bytes.end(), '\0');
      break;
    case 4:
      bytes[anywhere()] ^= static_cast<char>(1 << dice.below(8));
      break;
    case 5:
      bytes[dice.below(232)] = static_cast<char>(dice.below(256));
      break;
    case 6:
      fs::remove(path);
      if (dice.one_in(3)) return fs::create_symlink(path, path);
      return CHECK((dice.one_in(2) ? mkfifo(path.c_str(), 0600) : mkdir(path.c_str(), 0700)) == 0);
    default: {
      // A header whose checksum is right, and whose group, counts or size are not.
      const int32_t value = std::array{-1, 0, 1, 31, 33, 1 << 20, INT32_MAX, INT32_MIN}[dice.below(8)];
      std::memcpy(&bytes[std::array{8, 12, 64, 68, 72, 200, 204, 208}[dice.below(8)]], &value, sizeof value);
      reseal(bytes);
    }
  }
  put(path, bytes);
}

FakeSetup setup_with_drafts(Dice& dice) {
  FakeSetup setup = random_setup(dice);
  setup.warm_resume = true;
  setup.drafter = static_cast<FakeDrafter>(dice.below(4));
  setup.draft_length = dice.below(5);
  if (dice.one_in(2)) setup.snapshots = 1 + dice.below(20);
  return setup;
}

}  // namespace

// From Python's hashlib.
TEST(digest_is_the_start_of_sha256) {
  CHECK(hex(digest_of("")) == "e3b0c44298fc1c149afbf4c8996fb924");
  CHECK(hex(digest_of(std::string(55, 'k'))) == "94abcc11f65698688ffc2858efb9b3d5");
  CHECK(hex(digest_of(std::string(56, 'k'))) == "493a700b8fd71c2a186c018e1d3a9b1b");
  CHECK(hex(digest_of(std::string(144, '\xe9'))) == "e2b5e1c934d6ed883246a479589eb85e");
}

TEST(engine_restores_to_the_token) {
  const SavedKv disk;
  const std::vector<Token> tokens = text(200, 1);
  SavingEngine(disk.options()).read({tokens.begin(), tokens.begin() + 150});
  CHECK(disk.pages().size() == 5);
  for (const int at : {1, 32, 70, 149}) {
    FakeEngine fake;
    fake.engine.open_disk(disk.options());
    const FinishEvent& end = fake.run({.prompt = branch(tokens, at), .max_tokens = 9}).end;
    CHECK(end.restored_tokens == at && end.cached_tokens == at && end.matched_tokens == at);
    CHECK(disk_stats(fake.engine).restored_pages == pages_for(at));
  }
  SavingEngine fake(disk.options());
  fake.read(branch(tokens, 70));
  const FinishEvent& end = fake.read(tokens);
  CHECK(end.cached_tokens == 150 && end.restored_tokens == 150 - 96);
}

TEST(engine_restores_windows_at_resume_points) {
  const SavedKv disk;
  const FakeSetup setup{.windows = {10, 40}};
  const std::vector<Token> tokens = text(400, 2);
  SavingEngine(disk.options(), setup).run({.prompt = tokens, .max_tokens = 1, .resume_points = {100}});
  SavingEngine fake(disk.options(), setup);
  CHECK(fake.read(tokens).restored_tokens == 399);
  // Group 0 is in memory by now, and these windows are not.
  const FinishEvent& edit = fake.read(branch(tokens, 250));
  CHECK(edit.restored_tokens == 128 && edit.reuse == ReuseReason::kWindowEvicted);
}

TEST(engine_restores_what_a_draft_model_had_read) {
  const SavedKv disk;
  const FakeSetup setup{.drafter = FakeDrafter::kTwin, .draft_length = 4};
  Request request{.prompt = text(300, 3), .max_tokens = 11, .speculate = false};
  SavingEngine(disk.options(), setup).run(request);
  request.speculate = true;
  // The first must read the prompt, and saves that in turn.
  for (const bool has_read : {false, true}) {
    SavingEngine fake(disk.options(), setup);
    const FinishEvent& end = fake.run(request).end;
    CHECK(end.restored_tokens == 299 && end.accepted_tokens > 0);
    CHECK((fake.draft_network.rows_run < 50) == has_read);
  }
}

TEST(engine_saves_what_it_evicts) {
  const SavedKv disk;
  SavingEngine fake(disk.options(), {.windows = {20}, .context = 256, .spare_pages = 0});
  for (const int seed : {1, 2, 3}) fake.read(text(250, seed));
  // The first prompt has left memory by now, so idle time cannot be what saves it.
  save_all(fake.engine);
  CHECK(fake.read(text(250, 1)).restored_tokens > 200);
}

TEST(engine_saves_an_evicted_page_again_if_its_file_has_gone) {
  const SavedKv disk;
  SavingEngine fake(disk.options(), {.context = 256, .spare_pages = 0});
  fake.read(text(250, 1));
  save_all(fake.engine);
  for (const fs::path& page : disk.pages()) fs::remove(page);
  for (const int seed : {2, 3}) fake.read(text(250, seed));
  save_all(fake.engine);
  CHECK(fake.read(text(250, 1)).restored_tokens > 200);
}

TEST(engine_keeps_the_disk_budget_and_the_recently_used) {
  const SavedKv disk;
  const DiskOptions options = disk.options(24 * DiskSpace::cost_of(1));
  for (int seed = 1; seed < 9; seed++) {
    SavingEngine fake(options);
    fake.read(text(160, 10 * seed));
    CHECK((fake.read(text(160, 0)).cached_tokens == 159) == (seed > 1));
    save_all(fake.engine);
    CHECK(disk.pages().size() <= 24 && disk_stats(fake.engine).bytes <= options.bytes);
  }
  CHECK(SavingEngine(options).read(text(160, 80)).restored_tokens == 159);
  CHECK(SavingEngine(options).read(text(160, 10)).restored_tokens < kPageTokens);
  // Of what is larger than the budget, the start is kept.
  const DiskOptions tight = disk.options(8 * DiskSpace::cost_of(1));
  SavingEngine(tight).read(text(500, 5));
  CHECK(SavingEngine(tight).read(text(500, 5)).restored_tokens == 7 * kPageTokens);
}

TEST(disk_space_gives_way_on_a_full_disk_and_comes_back) {
  const SavedKv disk;
  const size_t cost = DiskSpace::cost_of(1);
  const auto used = [&] { return disk.pages().size() * cost; };
  size_t room = DiskSpace::kLeftForOthers + 16 * cost;
  DiskSpace space(disk.options().folder, {size_t{1} << 40}, [&](const std::string&) { return room - used(); });
  const auto add = [&](int number) {
    space.claim(cost);
    return put_aged(disk, kModelFolder + std::to_string(number) + ".0", 100 - number);
  };
  const fs::path first = add(0);
  for (int number = 1; number < 40; number++) CHECK(fs::exists(add(number)) && used() <= 16 * cost);
  CHECK(!fs::exists(first) && used() >= 14 * cost);

  room = DiskSpace::kLeftForOthers;
  CHECK(error_of([&] { add(40); }).find("No space") != std::string::npos && used() == 0);
  room += 100 * cost;
  space.take_stock();
  CHECK(space.budget() == 100 * cost);
}

TEST(disk_space_spares_strangers_and_the_newest_transcripts) {
  const SavedKv disk;
  const fs::path notes = put_aged(disk, "notes.txt", 900), nested = put_aged(disk, "mine/notes.txt", 900),
                 older = put_aged(disk, "transcripts/a/model", 800), newer = put_aged(disk, "transcripts/b/model", 700);
  for (int number = 0; number < 20; number++) put_aged(disk, kModelFolder + std::to_string(number) + ".0", number);
  DiskSpace(disk.options().folder, {16 * DiskSpace::cost_of(1)}).take_stock();
  CHECK(fs::exists(notes) && fs::exists(nested) && !fs::exists(older) && fs::exists(newer));
  CHECK(disk.pages().size() == 13);
}

TEST(engine_says_so_when_no_page_fits) {
  const SavedKv disk;
  SavingEngine fake(disk.options(100));
  fake.read(text(100, 8));
  save_all(fake.engine);
  CHECK(std::get<WarningEvent>(fake.engine.take_events().at(0)).warning.ends_with("larger than --kv-disk"));
}

TEST(engine_forgets_only_what_a_session_alone_has_saved) {
  const SavedKv disk;
  const std::vector<Token> tokens = text(200, 4);
  SavingEngine(disk.options()).read(tokens, "mine");
  SavingEngine(disk.options()).read(branch(tokens, 70), "yours");
  SavingEngine fake(disk.options());
  fake.engine.forget_session("mine");
  const int cached = fake.read(tokens).cached_tokens;
  CHECK(cached >= 64 && cached <= 70);
  CHECK(fake.read(branch(tokens, 70)).cached_tokens == 70);
}

TEST(engine_names_the_fault_of_a_file) {
  const auto warning_after = [](const std::function<void(std::string&)>& change) {
    const SavedKv disk;
    SavingEngine(disk.options()).read(text(20, 5));
    std::string bytes = content_of(disk.pages().at(0)), warning;
    change(bytes);
    put(disk.pages()[0], bytes);
    SavingEngine fake(disk.options());
    fake.engine.submit({.prompt = text(20, 5)});
    while (fake.engine.step()) continue;
    for (const Event& event : fake.engine.take_events()) {
      if (const auto* line = std::get_if<WarningEvent>(&event)) warning = line->warning;
      if (const auto* end = std::get_if<FinishEvent>(&event)) CHECK(end->cached_tokens == 0);
    }
    CHECK(disk.pages().empty() && disk_stats(fake.engine).set_aside_files == 1);
    return warning;
  };
  const auto says = [&](size_t offset, bool sealed, const char* reason) {
    return warning_after([&](std::string& bytes) {
             bytes[offset] ^= 2;
             if (sealed) reseal(bytes);
           }).find(reason) != std::string::npos;
  };
  CHECK(says(0, false, "no page of KV") && says(8, false, "version 3") && says(80, false, "header does not match"));
  CHECK(says(16, true, "another model") && says(32, true, "other arithmetic") && says(48, true, "another page"));
  CHECK(says(300, false, "KV does not match"));
  CHECK(warning_after([](std::string& bytes) { bytes.pop_back(); }).find("cut short") != std::string::npos);
}

TEST(engine_recomputes_after_a_change_of_arithmetic) {
  const SavedKv disk;
  SavingEngine(disk.options()).read(text(100, 6));
  FakeEngine changed;
  FakeNetwork other(FakeModel({{2, 0}}), changed.network.shape());
  Engine engine(other, {.token_count = kFakeVocabulary, .chunks = {64, 24}});
  engine.open_disk(disk.options());
  CHECK(run_all(engine, {{.prompt = text(100, 6)}})[0].end.cached_tokens == 0);
  // The last page is met while the prompt is looked up, and the first when it is read. The others are replaced.
  CHECK(disk_stats(engine).set_aside_files == 2);
  save_all(engine);
  CHECK(disk_stats(engine).saved_pages == 4 && disk.pages().size() == 4);
}

TEST(engine_loses_only_the_cache_when_writes_fail) {
  const SavedKv disk;
  SavingEngine fake(disk.options());
  fake.read(text(200, 7));
  // The limit on a file's size stands in for a disk that fills up in the middle of a page.
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{300, old.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  save_all(fake.engine);
  setrlimit(RLIMIT_FSIZE, &old);
  std::signal(SIGXFSZ, handler);
  CHECK(disk_stats(fake.engine).skipped_pages > 0 && disk_stats(fake.engine).saved_pages == 0);
  for (const auto& entry : fs::recursive_directory_iterator(disk.options().folder)) CHECK(entry.is_directory());
  CHECK(fake.read(text(200, 7)).cached_tokens == 199);
  save_all(fake.engine);
  CHECK(disk.pages().size() == 7);
}

// The same dice give each run the prompts of the one before, until their paths part.
TEST(engine_traffic_with_restarts_and_a_second_server) {
  int64_t restored = 0;
  for_each_seed(20, [&](Dice& dice) {
    const SavedKv disk;
    const FakeSetup setup = setup_with_drafts(dice);
    const DiskOptions options = disk.options((dice.one_in(3) ? 30 : 1000) * DiskSpace::cost_of(1));
    const auto serve = [&] {
      Dice same = dice;
      SavingEngine fake(options, setup);
      play_traffic(fake, same, 20);
      CHECK(disk_stats(fake.engine).set_aside_files == 0);
      return disk_stats(fake.engine).restored_pages;
    };
    serve();
    std::string error;
    std::jthread beside([&] { error = error_of(serve); });
    restored += serve();
    beside.join();
    if (!error.empty()) throw std::runtime_error(error);
  });
  CHECK(restored > 100);
}

TEST(engine_traffic_on_fuzzed_files) {
  int64_t restored = 0, set_aside = 0;
  for_each_seed(20, [&](Dice& dice) {
    const SavedKv disk;
    const FakeSetup setup = setup_with_drafts(dice);
    const Dice traffic = dice;
    for (int run = 0; run < 3; run++) {
      const std::vector<fs::path> pages = disk.pages();
      const std::string other = pages.empty() ? "" : content_of(pages[dice.below(static_cast<int>(pages.size()))]);
      for (const fs::path& path : pages) {
        if (dice.one_in(3)) damage(path, other, dice);
      }
      Dice same = traffic;
      SavingEngine fake(disk.options(), setup);
      play_traffic(fake, same, 10);
      restored += disk_stats(fake.engine).restored_pages;
      set_aside += disk_stats(fake.engine).set_aside_files;
    }
  });
  CHECK(restored > 50 && set_aside > 50);
}

}  // namespace rekindle::test
