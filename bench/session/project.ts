/** The files that the agent reads, with the passages that it edits apart. */

export const DAYS_LATE = `def days_late(due, returned):
    """How many days of a late return are charged."""
    late = (returned - due).days
    if late <= GRACE_DAYS:
        return 0
    return late`;

export const FEES = `"""Fees for late returns, in cents."""

DAILY_FEE = 20
GRACE_DAYS = 3
MOST_PER_BOOK = 600


${DAYS_LATE}


def late_fee(due, returned, is_child=False):
    rate = DAILY_FEE // 2 if is_child else DAILY_FEE
    return min(days_late(due, returned) * rate, MOST_PER_BOOK)


def format_cents(cents):
    return f"{cents // 100}.{cents % 100:02d}"`;

export const CHILD_TEST = `def test_children_pay_half():
    returned = DUE + timedelta(days=10)
    assert late_fee(DUE, returned, is_child=True) == 100`;

export const FEE_TESTS = `from datetime import date, timedelta

from shelf.fees import MOST_PER_BOOK, format_cents, late_fee

DUE = date(2024, 3, 1)


def test_a_return_on_time_is_free():
    assert late_fee(DUE, DUE) == 0


def test_the_grace_period_is_free():
    assert late_fee(DUE, DUE + timedelta(days=3)) == 0


${CHILD_TEST}


def test_the_fee_has_a_ceiling():
    assert late_fee(DUE, DUE + timedelta(days=365)) == MOST_PER_BOOK


def test_cents_have_two_digits():
    assert format_cents(305) == "3.05"`;

export const RENEW = `def renew(loans, book, today):
    loan = find_loan(loans, book)
    if today > loan.due:
        raise LoanError(f"{book} is overdue, so it cannot be renewed.")
    loan.due += LOAN_PERIOD
    loan.renewals += 1
    return loan`;

export const LOANS = `"""Lending, renewing and returning books."""

from dataclasses import dataclass
from datetime import date, timedelta

from shelf.fees import late_fee

LOAN_PERIOD = timedelta(days=21)


class LoanError(Exception):
    """A rule forbids this. The message is for the member."""


@dataclass
class Loan:
    book: str
    member: str
    due: date
    is_child: bool = False
    renewals: int = 0


def find_loan(loans, book):
    if book not in loans:
        raise LoanError(f"{book} is not on loan.")
    return loans[book]


def lend(loans, book, member, today, is_child=False):
    if book in loans:
        raise LoanError(f"{book} is already out until {loans[book].due}.")
    loans[book] = Loan(book, member, today + LOAN_PERIOD, is_child)
    return loans[book]


${RENEW}


def take_back(loans, book, today):
    loan = find_loan(loans, book)
    del loans[book]
    return late_fee(loan.due, today, loan.is_child)`;

export const RENEW_COMMAND = `def renew_command(loans, args, today):
    loan = renew(loans, args.book, today)
    print(f"{loan.book} is now due on {loan.due}.")`;

export const CLI = `"""The front desk's command line."""

import argparse
import sys
from datetime import date

from shelf.fees import format_cents
from shelf.loans import LoanError, lend, renew, take_back
from shelf.store import load, save


def lend_command(loans, args, today):
    loan = lend(loans, args.book, args.member, today, args.child)
    print(f"{loan.book} is due on {loan.due}.")


${RENEW_COMMAND}


def return_command(loans, args, today):
    fee = take_back(loans, args.book, today)
    print(f"The fee is {format_cents(fee)}." if fee else "There is no fee.")


COMMANDS = {"lend": lend_command, "renew": renew_command, "return": return_command}


def main():
    parser = argparse.ArgumentParser(prog="shelf")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("book")
    parser.add_argument("--member")
    parser.add_argument("--child", action="store_true")
    args = parser.parse_args()
    loans = load()
    try:
        COMMANDS[args.command](loans, args, date.today())
    except LoanError as error:
        sys.exit(str(error))
    save(loans)`;
