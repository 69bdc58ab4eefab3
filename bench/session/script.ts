/** The session. Its history holds the replies that are written here, so every server gets the same requests. */
import { CHILD_TEST, CLI, DAYS_LATE, FEE_TESTS, FEES, LOANS, RENEW, RENEW_COMMAND } from './project.js';
import { SYSTEM_PROMPT } from './system-prompt.js';

export type Kind = 'call' | 'edit' | 'answer' | 'side' | 'cancel';

export interface Message {
  role: 'system' | 'user' | 'assistant';
  content: string;
}

export interface Turn {
  kind: Kind;
  messages: Message[];
  /** The server writes exactly this many, unless the turn is cancelled. */
  tokens: number;
  /** The client hangs up once it has this many characters. A stream's chunks do not tell its tokens. */
  cancelAt?: number;
  afterRestart: boolean;
}

/** The next step keeps a small model to the script, so that it edits where the session has an edit. */
const result = (text: string, next: string): string => `<result>\n${text}\n</result>\n<plan>Next step: ${next}</plan>`;
const TEST = 'run the tests.';
const REPORT = 'tell the user in three sentences what changed. Call no tool.';
const read = (path: string): string => `<read_file>\n<path>${path}</path>\n</read_file>`;
const run = (command: string): string => `<run>\n<command>${command}</command>\n</run>`;
const edit = (path: string, before: string, after: string): string =>
  `<edit_file>\n<path>${path}</path>\n<old>\n${before}\n</old>\n<new>\n${after}\n</new>\n</edit_file>`;

const chargeAfterGrace = (code: string): string => code.replace('return late', 'return late - GRACE_DAYS');
const TYPED_FEES = chargeAfterGrace(FEES)
  .replace('\n\nDAILY_FEE', '\n\nfrom datetime import date\n\nDAILY_FEE')
  .replace('(due, returned):', '(due: date, returned: date) -> int:')
  .replace('(due, returned, is_child=False):', '(due: date, returned: date, is_child: bool = False) -> int:')
  .replace('(cents):', '(cents: int) -> str:');
const RENEWAL_LIMIT = `    if loan.renewals >= 2:
        raise LoanError(f"{book} has been renewed twice, so it must come back.")
`;
const TASK =
  'A member returned a book four days late and was charged 80 cents. The first three days are free, so it should have been 20. Find the cause and fix it.';

const TEST_FAILURE = `..F.............
_________________________ test_children_pay_half _________________________

    def test_children_pay_half():
        returned = DUE + timedelta(days=10)
>       assert late_fee(DUE, returned, is_child=True) == 100
E       assert 70 == 100

tests/test_fees.py:18: AssertionError
1 failed, 15 passed in 0.06s
exit status 1`;

const RENEW_MATCHES = `shelf/cli.py:8:from shelf.loans import LoanError, lend, renew, take_back
shelf/cli.py:17:def renew_command(loans, args, today):
shelf/cli.py:18:    loan = renew(loans, args.book, today)
shelf/loans.py:21:    renewals: int = 0
shelf/loans.py:37:def renew(loans, book, today):
shelf/loans.py:42:    loan.renewals += 1
tests/test_loans.py:24:def test_an_overdue_book_is_not_renewed():`;

/** What the client sends, and the reply that goes into the history. */
const EXCHANGES: Array<[kind: Kind, input: string, reply: string]> = [
  ['call', TASK, `I will look at how the fee is computed.\n${read('shelf/fees.py')}`],
  ['side', TASK, 'Fix late fee grace period'],
  [
    'call',
    result(FEES, 'say why you need tests/test_fees.py, and read it.'),
    `The tests will show what was intended.\n${read('tests/test_fees.py')}`,
  ],
  [
    'edit',
    result(FEE_TESTS, 'name the cause, and change days_late in shelf/fees.py with edit_file.'),
    `Past the grace period, days_late charges the free days too.\n${edit('shelf/fees.py', DAYS_LATE, chargeAfterGrace(DAYS_LATE))}`,
  ],
  ['call', result('shelf/fees.py was changed.', TEST), run('python -m pytest -q')],
  [
    'edit',
    result(TEST_FAILURE, 'say why the test is wrong, and correct it in tests/test_fees.py with edit_file.'),
    `This test expects the old charge. Seven days at 10 cents are 70.\n${edit('tests/test_fees.py', CHILD_TEST, CHILD_TEST.replace('100', '70'))}`,
  ],
  [
    'answer',
    result('tests/test_fees.py was changed.', REPORT),
    'days_late now leaves out the three free days, so a book that is four days late costs 20 cents. One test expected the old charge, and I corrected it.',
  ],
  [
    'call',
    'Good. Next, members renew the same book for ever. Allow two renewals at most.',
    'I will find where loans are renewed.\n<search>\n<pattern>renew</pattern>\n</search>',
  ],
  ['call', result(RENEW_MATCHES, 'read shelf/loans.py.'), read('shelf/loans.py')],
  [
    'edit',
    result(LOANS, 'add the limit to renew in shelf/loans.py with edit_file.'),
    edit('shelf/loans.py', RENEW, RENEW.replace('    loan.due +=', `${RENEWAL_LIMIT}$&`)),
  ],
  [
    'answer',
    result('shelf/loans.py was changed.', REPORT),
    'renew now refuses a third renewal, with a message for the member. Loans already counted their renewals, so the data file stays as it is.',
  ],
  [
    'cancel',
    'Explain in detail how a loan moves through the whole program, from lending to return.',
    'A loan starts in lend, which checks that the book is not already out and then stores',
  ],
  [
    'call',
    'Stop, I do not need that. The desk should see how many renewals are left after each one. That is in shelf/cli.py.',
    read('shelf/cli.py'),
  ],
  [
    'edit',
    result(CLI, 'change renew_command in shelf/cli.py with edit_file.'),
    edit('shelf/cli.py', RENEW_COMMAND, `${RENEW_COMMAND}\n    print(f"Renewals left: {2 - loan.renewals}.")`),
  ],
  ['call', result('shelf/cli.py was changed.', TEST), run('python -m pytest -q')],
  [
    'answer',
    result('................\n16 passed in 0.05s\nexit status 0', REPORT),
    'The renew command now prints how many renewals are left. All 16 tests pass, but none of them covers the new limit or the new line.',
  ],
  [
    'edit',
    'Add type hints to every function in shelf/fees.py. You have read it already, so write the whole file again with write_file.',
    `<write_file>\n<path>shelf/fees.py</path>\n<text>\n${TYPED_FEES}\n</text>\n</write_file>`,
  ],
  [
    'call',
    result('shelf/fees.py was written.', 'run the tests and git diff --stat.'),
    run('python -m pytest -q && git diff --stat'),
  ],
  [
    'answer',
    result(
      '16 passed in 0.05s\n shelf/cli.py       |  1 +\n shelf/fees.py      | 10 ++++++----\n shelf/loans.py     |  2 ++\n tests/test_fees.py |  2 +-\n 4 files changed, 10 insertions(+), 5 deletions(-)\nexit status 0',
      REPORT,
    ),
    'The three functions in shelf/fees.py have type hints, and the tests still pass.',
  ],
  [
    'answer',
    'Draft a commit message for all of this, with a subject and a paragraph on each change. Do not commit.',
    'Keep the grace days free, and limit renewals\n\nA late return was charged for the three free days as well. Members could also renew a book for ever, so a loan now has two renewals, and the desk sees how many are left.',
  ],
];

const TITLE_PROMPT =
  'You name conversations. Reply with a title of four to eight words for the request that follows, without quotes or a full stop. Do not answer the request.';
const CHARACTERS_PER_TOKEN = 4;
/** Far more than arrive before the cancel, so a server that writes on regardless delays the next turn. */
const CANCELLED_TOKENS = 400;

/** A reply is about as long as the scripted one, and the restart comes half way. */
export function sessionTurns(): Turn[] {
  const history: Message[] = [{ role: 'system', content: SYSTEM_PROMPT }];
  return EXCHANGES.map(([kind, input, reply], index) => {
    const before: Message[] = kind === 'side' ? [{ role: 'system', content: TITLE_PROMPT }] : history;
    const asked: Message = { role: 'user', content: input };
    const messages = [...before, asked];
    before.push(asked, { role: 'assistant', content: reply });
    const length =
      kind === 'cancel'
        ? { tokens: CANCELLED_TOKENS, cancelAt: reply.length }
        : { tokens: Math.round(reply.length / CHARACTERS_PER_TOKEN) };
    return { kind, messages, ...length, afterRestart: index === EXCHANGES.length / 2 };
  });
}
