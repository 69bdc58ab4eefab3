/** Requests in ChatML, since a raw prompt is the same tokens on every server. */

const chat = (request: string): string => `<|im_start|>user\n${request}<|im_end|>\n<|im_start|>assistant\n`;

const edit = (change: string, language: string, file: string): string =>
  chat(`\`\`\`${language}\n${file}\`\`\`\n\n${change} Reply with the whole updated file and nothing else.`);

const python = `import csv
from collections import defaultdict


def read_orders(path):
    with open(path, newline="") as handle:
        return [row for row in csv.DictReader(handle) if row["status"] != "cancelled"]


def total_by_customer(orders):
    totals = defaultdict(float)
    for order in orders:
        totals[order["customer"]] += float(order["price"]) * int(order["quantity"])
    return totals


def print_report(path, limit=10):
    totals = total_by_customer(read_orders(path))
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    for name, amount in ranked[:limit]:
        print(f"{name:<24} {amount:>10.2f}")


if __name__ == "__main__":
    print_report("orders.csv")
`;

const typescript = `export class RetryQueue<T> {
  private readonly jobs: Array<{ value: T; attempts: number }> = [];

  constructor(private readonly handler: (value: T) => Promise<void>) {}

  add(value: T): void {
    this.jobs.push({ value, attempts: 0 });
  }

  async drain(): Promise<T[]> {
    const failed: T[] = [];
    for (let job = this.jobs.shift(); job; job = this.jobs.shift()) {
      try {
        await this.handler(job.value);
      } catch (error) {
        console.warn('job failed', error);
        if (++job.attempts < 3) this.jobs.push(job);
        else failed.push(job.value);
      }
    }
    return failed;
  }
}
`;

const yaml = `services:
  web:
    image: shop/web:2.4.1
    ports:
      - "8080:8080"
    environment:
      DATABASE_URL: postgres://shop@db:5432/shop
      LOG_LEVEL: info
    depends_on:
      - db
  db:
    image: postgres:16
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-U", "shop"]
      interval: 10s
      retries: 5
  cache:
    image: redis:7
    command: ["redis-server", "--maxmemory", "256mb"]
volumes:
  data: {}
`;

export const EDITS: string[] = [
  edit('Rename the function read_orders to load_orders.', 'python', python),
  edit('Rename the field jobs to pending.', 'typescript', typescript),
  edit('Set the log level to debug, and use version 17 of postgres.', 'yaml', yaml),
];

export const PROSE: string[] = [
  'Write a story about a lighthouse keeper who finds a letter.',
  'Explain why the seasons change, for a curious adult.',
  'What should I think about before I adopt a dog?',
  'Describe a busy market on a rainy morning.',
  'Argue for or against homework in primary schools.',
  'How did the printing press change Europe?',
].map(chat);
