"""Drives a server with Ollama's Python client, or with LangChain's plug-in, and prints what came back as JSON.

    python test/ollama/clients.py ollama|langchain URL EMBEDDING_MODEL
"""

import json
import sys

from pydantic import BaseModel

OPTIONS = {"temperature": 0, "num_predict": 64}
QUESTION = "What is the weather in Paris?"


class Capital(BaseModel):
    country: str
    capital: str


def get_weather(city: str) -> str:
    """Get the current weather in a city.

    Args:
        city: The name of the city
    """
    return json.dumps({"city": city, "temperature_c": 17})


def with_ollama(url, embedder):
    import ollama

    client = ollama.Client(host=url)

    def chat(text, model="granite", options=OPTIONS, **more):
        return client.chat(model, [{"role": "user", "content": text}], options=options, **more)

    messages = [{"role": "user", "content": QUESTION}]
    asked = client.chat("granite", messages, tools=[get_weather], options=OPTIONS)
    call = asked.message.tool_calls[0].function
    messages += [asked.message, {"role": "tool", "tool_name": call.name, "content": get_weather(**call.arguments)}]
    answer = client.chat("granite", messages, tools=[get_weather], options=OPTIONS)
    shown = client.show("granite")
    try:
        client.show("none")
    except ollama.ResponseError as error:
        missing = error.status_code
    return {
        "names": [model.model for model in client.list().models],
        "capabilities": shown.capabilities,
        "context": shown.modelinfo[f"{shown.details.family}.context_length"],
        "missing": missing,
        "call": [call.name, call.arguments],
        "answer": answer.message.content,
        "pieces": [part.message.content for part in chat("Describe tea.", stream=True)],
        "formatted": json.loads(chat("The capital of France?", format=Capital.model_json_schema()).message.content),
        "embeddings": client.embed(embedder, ["The kettle is on.", "a"]).embeddings,
        "loaded": client.ps().models[0].model,
        "thinking": chat("Is 7 prime?", "thinker", {"num_predict": 8}, think=True).message.thinking,
    }


def with_langchain(url, embedder):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM

    settings = {"model": "granite", "base_url": url, "validate_model_on_init": True, **OPTIONS}
    chat, weather = ChatOllama(**settings), tool(get_weather, parse_docstring=True)
    messages = [HumanMessage(QUESTION)]
    messages.append(chat.bind_tools([weather]).invoke(messages))
    call = messages[-1].tool_calls[0]
    return {
        "call": [call["name"], call["args"]],
        "answer": chat.bind_tools([weather]).invoke([*messages, weather.invoke(call)]).content,
        "pieces": list(OllamaLLM(**settings).stream("Describe tea.")),
        "formatted": chat.with_structured_output(Capital).invoke("The capital of France?").model_dump(),
        "embeddings": OllamaEmbeddings(model=embedder, base_url=url).embed_documents(["The kettle is on.", "a"]),
    }


json.dump({"ollama": with_ollama, "langchain": with_langchain}[sys.argv[1]](*sys.argv[2:]), sys.stdout)
