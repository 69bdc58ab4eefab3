"""Short questions to train on, and others of the same kinds that training never sees."""

import random

TOPICS = """rain, volcanoes, bees, the moon, electricity, bread, trains, sleep, music, chess, rivers, glass, vaccines,
tides, coffee, libraries, bridges, memory, deserts, compilers, inflation, recycling, whales, paper, gravity, gardens,
maps, clocks, earthquakes, democracy""".replace("\n", " ").split(", ")

FORMS = [
    "Tell me about {}.",
    "Explain {} to a child.",
    "Write a short poem about {}.",
    "List three facts about {}.",
    "Why should I care about {}?",
    "Write the first lines of a story about {}.",
    "Give me a quiz question about {}.",
    "What is the history of {}?",
]

FRESH_TOPICS = ["lighthouses", "salt", "owls", "the internet"]


def training_prompts():
    prompts = [form.format(topic) for topic in TOPICS for form in FORMS]
    random.Random(0).shuffle(prompts)
    return prompts


def fresh_prompts():
    return [form.format(topic) for topic in FRESH_TOPICS for form in FORMS]
