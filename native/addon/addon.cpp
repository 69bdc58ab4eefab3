// The addon's exports. src/worker/addon.ts declares them.
#include "addon/convert.h"
#include "engine/engine_thread.h"
#include "host/bandwidth.h"
#include "host/machine.h"

namespace rekindle::addon {
namespace {

// Ties an engine's thread to the JavaScript thread. The channel between them keeps it, and the process, alive.
class Bridge : public std::enable_shared_from_this<Bridge> {
 public:
  explicit Bridge(Napi::Env env) : ready_(env) {}

  Napi::Promise start(Value spec, const RuntimeOptions& options, const Napi::Function& on_events) {
    // It is also finalised when the environment ends with the engine still open.
    channel_ = Napi::ThreadSafeFunction::New(on_events.Env(), on_events, "rekindle", 0, 1,
                                             [self = shared_from_this()](Napi::Env /*env*/) { self->thread_.reset(); });
    thread_ = std::make_unique<EngineThread>(EngineThread::Callbacks{
        [spec = std::move(spec), options] { return std::make_unique<Runtime>(spec, options); },
        [this](const std::optional<std::string>& error) {
          send([this, error](Napi::Env env, Napi::Function /*on_events*/) { settle(env, error); });
        },
        [this](std::vector<Event> events) {
          send([this, events = std::move(events)](Napi::Env env, Napi::Function callback) {
            if (thread_) callback({from_events(env, events)});
          });
        }});
    return ready_.Promise();
  }

 private:
  // Nothing may touch the channel again once it has said that it is closing.
  template <class Call>
  void send(Call call) {
    closing_ = closing_ || channel_.NonBlockingCall(std::move(call)) != napi_ok;
  }

  void settle(Napi::Env env, const std::optional<std::string>& error) {
    if (!error) return ready_.Resolve(methods(env));
    close();
    ready_.Reject(Napi::Error::New(env, *error).Value());
  }

  void close() {
    if (!thread_) return;
    thread_.reset();
    channel_.Release();
  }

  Napi::Object methods(Napi::Env env) {
    using Arguments = const Napi::CallbackInfo&;
    Napi::Object object = Napi::Object::New(env);
    const auto add = [&](const char* name, auto method) {
      object[name] = Napi::Function::New(env, [self = shared_from_this(), method](Arguments arguments) {
        if (!self->thread_) throw std::logic_error("the engine is closed");
        return method(*self->thread_, arguments);
      });
    };
    const auto id = [](Arguments arguments) { return arguments[0].As<Napi::Number>().Int64Value(); };
    add("facts",
        [](EngineThread& thread, Arguments arguments) { return from_facts(arguments.Env(), thread.runtime()); });
    add("stats", [](EngineThread& thread, Arguments arguments) { return from_stats(arguments.Env(), thread.stats()); });
    add("submit", [](EngineThread& thread, Arguments arguments) { thread.submit(to_request(arguments[0])); });
    add("cancel", [id](EngineThread& thread, Arguments arguments) { thread.cancel(id(arguments)); });
    add("setPaused", [id](EngineThread& thread, Arguments arguments) {
      thread.set_paused(id(arguments), arguments[1].As<Napi::Boolean>());
    });
    add("provideMasks", [id](EngineThread& thread, Arguments arguments) {
      thread.provide_masks(id(arguments), to_masks(arguments[1]));
    });
    add("providePixels", [id](EngineThread& thread, Arguments arguments) {
      thread.provide_pixels(id(arguments), arguments[1].As<Napi::Number>().Int32Value(), to_pixels(arguments[2]));
    });
    add("forgetSession",
        [](EngineThread& thread, Arguments arguments) { thread.forget_session(arguments[0].As<Napi::String>()); });
    object["close"] = Napi::Function::New(env, [self = shared_from_this()](Arguments /*arguments*/) { self->close(); });
    return object;
  }

  Napi::Promise::Deferred ready_;
  Napi::ThreadSafeFunction channel_;
  bool closing_ = false;
  std::unique_ptr<EngineThread> thread_;
};

Napi::Value load_engine(const Napi::CallbackInfo& arguments) {
  try {
    return std::make_shared<Bridge>(arguments.Env())
        ->start(to_value(arguments[0]), to_runtime_options(arguments[1]), arguments[2].As<Napi::Function>());
  } catch (const std::exception& error) {
    const Napi::Promise::Deferred refusal(arguments.Env());
    refusal.Reject(Napi::Error::New(arguments.Env(), error.what()).Value());
    return refusal.Promise();
  }
}

Napi::Value plan_placement(const Napi::CallbackInfo& arguments) {
  const Value spec = to_value(arguments[0], Tensors::kOutlined), described = to_value(arguments[2]);
  RuntimeOptions options = to_runtime_options(arguments[1], Tensors::kOutlined);
  const Field machine(described, "machine");
  if (machine["memoryBytes"].present())
    options.load.main_memory = std::max<int64_t>(1, machine["memoryBytes"].as<int64_t>());
  if (machine["cards"].present()) {
    std::vector<size_t> cards;
    for (const Field& size : machine["cards"].items()) cards.push_back(std::max<int64_t>(0, size.as<int64_t>()));
    options.device.gpu_bytes = cards;
    return from_plan(arguments.Env(), plan_model(cards, options.device.cuda_graphs, spec, options.for_load()));
  }
  options.device.only_plans = true;
  OpenedDevice opened = open_device(options.device);
  PlanReport plan = plan_model(opened, spec, options.for_load());
  plan.notes.insert(plan.notes.begin(), opened.notes.begin(), opened.notes.end());
  return from_plan(arguments.Env(), plan);
}

Napi::Value inspect_device(const Napi::CallbackInfo& arguments) {
  OpenedDevice opened = open_device({.choice = arguments[0].As<Napi::String>(), .check_cpu = true});
  while (std::unique_ptr<Device> next = opened.open_next ? opened.open_next(opened.notes) : nullptr)
    opened.further.push_back(std::move(next));
  return from_device(arguments.Env(), opened);
}

Napi::Value count_threads(const Napi::CallbackInfo& arguments) {
  return Napi::Number::New(arguments.Env(), default_threads());
}

Napi::Value bandwidth_probe(const Napi::CallbackInfo& arguments) {
  const auto probe = std::make_shared<BandwidthProbe>(std::max(1, arguments[0].As<Napi::Number>().Int32Value()));
  return Napi::Function::New(arguments.Env(), [probe](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), probe->measure());
  });
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  exports["loadEngine"] = Napi::Function::New(env, load_engine);
  exports["planPlacement"] = Napi::Function::New(env, plan_placement);
  exports["inspectDevice"] = Napi::Function::New(env, inspect_device);
  exports["defaultThreads"] = Napi::Function::New(env, count_threads);
  exports["bandwidthProbe"] = Napi::Function::New(env, bandwidth_probe);
  return exports;
}

}  // namespace

NODE_API_MODULE(rekindle, initialize)

}  // namespace rekindle::addon
