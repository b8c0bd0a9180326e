<?xml version="1.0" encoding="utf-8"?>
<testsuites name="suite" tests="1" failures="1" errors="0" time="0.246">
<testsuite name="suite" tests="1" failures="1" errors="0" time="0.246" skipped="0">
<properties><property name="schema" value="1"/></properties>
<testcase classname="suite" name="median" time="0.246"><failure message="unit: a test failed" type="no_agent"/><system-out>runs/median/1/receipt.html</system-out></testcase>
</testsuite>
</testsuites>
